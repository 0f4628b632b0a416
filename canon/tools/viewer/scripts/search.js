// Finds items by any name that canon prints, in a message or in a graph as text.

const OP_NUMBER = /\bop (\d+)(?: of (\w+))?/;

/** A literal has no box, so the op that reads it answers for it. */
const originsOf = (box) => [...box.origins, ...box.operands.flatMap((tensor) => tensor.origin ?? [])];

function wordsOf(item) {
  if (item.members) return [item.name.toLowerCase()];
  const tensors = [...item.operands.filter((tensor) => !tensor.producer), ...item.outputs];
  const words = [item.name, item.kind, item.label, item.type, ...tensors.map((tensor) => tensor.name)];
  return words.filter(Boolean).map((word) => word.toLowerCase());
}

/** A message names an op as in "op 221, reshape2", or in a pipeline as in "op 221 of rec". */
function opsNumbered([, number, model]) {
  const isIt = (origin) => {
    const [, ownNumber, ownModel] = origin.match(OP_NUMBER) ?? [];
    return ownNumber === number && (!model || ownModel === model);
  };
  return boxes.filter((box) => box.role === "op" && originsOf(box).some(isIt));
}

function itemsNamed(wanted) {
  const found = items.filter((item) => (item.words ??= wordsOf(item)).some((word) => word.includes(wanted)));
  // A whole name comes before the longer ones that hold it.
  const isExact = (item) => item.words.includes(wanted);
  return [...found.filter(isExact), ...found.filter((item) => !isExact(item))];
}

/** Messages put a tensor's name in quotes. As text, a graph has "%" or "@" before it, and may have "#7" after it. */
function search(query) {
  const wanted = query.trim().toLowerCase(), numbered = wanted.match(OP_NUMBER);
  if (numbered) return unique([...opsNumbered(numbered), ...itemsNamed(wanted)]);
  const found = itemsNamed(wanted), bare = wanted.replace(/^['"%@]|(['":]|#\d+:?)$/g, "");
  return found.length || !bare ? found : itemsNamed(bare);
}
