// The tensors to name in `--outputs`, for a model that ends at an item.

const canCutAt = (tensor) => Boolean(tensor.producer && tensor.name && !tensor.obstacle);

function cutAfter(item) {
  return (item.role === "output" ? item.operands : leaving(item)).filter(canCutAt);
}

/** All that the model's ops behind a box read from the ops before them. An op in a sub-graph takes its loop with it. */
function cutBefore(box) {
  const outermost = (op) => (op.sheet.owner ? outermost(op.sheet.owner) : op);
  const ops = (box.side === sides[0] ? [box] : counterparts(box)).map(outermost);
  // A set visits what is added to it on the way. So this holds all that comes after them too.
  const dropped = new Set(ops);
  for (const op of dropped) readersOf(op).forEach((reader) => dropped.add(reader));
  const tensors = new Set(ops.flatMap((op) => op.operands).filter(({ producer }) => !dropped.has(producer)));
  // This leads past lists, to the tensors in them.
  for (const tensor of tensors) {
    if (!canCutAt(tensor)) tensor.producer?.operands.forEach((earlier) => tensors.add(earlier));
  }
  // Some targets cannot give an input back, and the app has it anyway.
  const isWanted = ({ producer, blocker }) => producer.isFed && !(producer.role === "input" && blocker);
  const found = [...tensors].filter((tensor) => canCutAt(tensor) && isWanted(tensor));
  return found.some((tensor) => tensor.producer.role === "op") ? found : [];
}
