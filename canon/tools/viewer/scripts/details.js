// The panel on the right: the overview, a list of ops, or all about one item.

const LISTED_AT_ONCE = 100;
// What to say of a box that has no counterpart, on the model's side and on canon's.
const ALONE = {
  op: [
    "No op is left of it: it was folded into a constant, had no effect, or was not needed.",
    "canon added it: it comes from none of the model's ops.",
  ],
  input: ["canon's sub-graph does without it.", "canon added it."],
  output: ["canon's sub-graph does without it.", "canon added it."],
};

function showDetails(elements) {
  const panel = byId("details");
  const hadFocus = panel.contains(document.activeElement);
  panel.replaceChildren(...elements);
  panel.scrollTop = 0;
  if (hadFocus) panel.focus();
}

function row(left, right = "", action = null) {
  const made = action ? button("row", "", action) : element("div", "row");
  made.append(element("span", "", left), element("span", "", right));
  return made;
}

function section(title, things, makeRow) {
  return things.length ? [element("h3", "", title), ...rowsFrom(things, 0, makeRow)] : [];
}

function rowsFrom(things, start, makeRow) {
  const end = start + LISTED_AT_ONCE;
  const more = row(`${things.length - end} more`, "", () => {
    const rows = rowsFrom(things, end, makeRow);
    more.replaceWith(...rows);
    (rows[0].querySelector("button") ?? rows[0]).focus();
  });
  return [...things.slice(start, end).map(makeRow), ...(end < things.length ? [more] : [])];
}

function link(item) {
  const about = item.members ? [counted(item.boxes.length, "op")] : [numberOf(item), whereItRuns(item)];
  return tint(row(item.name, about.filter(Boolean).join(" · "), () => goTo(item)), partsIn(item)[0]?.[0]);
}

/** As a message has it. An op of canon's goes by the model's op that it stands in place of. */
function numberOf(box) {
  const origin = box.origins.find((each) => each.match(OP_NUMBER)?.[1] === String(box.number));
  return box.role === "op" ? origin?.match(OP_NUMBER)[0] : box.role;
}

function topicRow(topic) {
  const made = row(topic.reason ?? topic.title, topic.boxes.length || "", () => listTopic(topic));
  return tint(made, colours.has(topic.title) && topic.title);
}

/** Unlike `navigator.clipboard`, this also works on a page that is served over plain HTTP. */
function copy(name) {
  document.addEventListener("copy", (event) => {
    event.clipboardData.setData("text/plain", name);
    event.preventDefault();
  }, { once: true });
  byId("status").textContent = document.execCommand("copy") ? `Copied ${name}` : "The browser would not copy";
}

/** A tensor's name, which leads to `destination` if there is one, its type, and a button that copies the name. */
function tensorRow(tensor, destination, slot) {
  const { name, type, value, obstacle } = tensor;
  const made = element("div", "tensor");
  const title = name || (value ? "" : "unnamed");
  if (slot) made.append(element("span", "slot", `${slot}:`));
  made.append(destination ? button("name", title, () => goTo(destination)) : element("span", "name", title));
  if (name) made.append(Object.assign(button("copy", "Copy", () => copy(name)), { ariaLabel: `Copy ${name}` }));
  made.append(element("span", "type", value ? `${type} ${value}` : type));
  if (obstacle) made.append(element("span", "obstacle", `No cut here: ${obstacle}`));
  return made;
}

/** The flag is offered only if the model then converts. */
function cutSection(title, tensors) {
  if (!tensors.length) return [];
  const blocker = tensors.find((tensor) => tensor.blocker)?.blocker;
  if (blocker) return [element("h3", "", title), ...blockerRows(blocker)];
  const quoted = (text) => (/^[\w.,@/:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
  const flag = `--outputs ${quoted(tensors.map((tensor) => tensor.name).join(","))}`;
  const made = element("div", "tensor cut");
  made.append(element("span", "name", shorten(flag, 200)), button("copy", "Copy", () => copy(flag)));
  return [element("h3", "", title), made];
}

function blockerRows({ reason, origin }) {
  const ops = sides[0].byOrigin.get(origin) ?? [];
  const text = ops.length ? "That would not convert, because of this op:" : `That would not convert: ${reason}`;
  return [element("p", "", text), ...ops.map((op) => Object.assign(link(op), { title: reason }))];
}

/** A remark may hold for only some of `pieces`: the ops in a block, or those that one of the model's became. */
function remarkNote(remark, pieces) {
  const count = pieces.filter((piece) => piece.remarks.includes(remark)).length;
  const share = count && count < pieces.length ? ` (${count} of ${pieces.length} ops)` : "";
  const note = element("p", `remark ${remark.kind}`);
  note.append(element("b", "", `${remark.title}${share}: `), remark.reason);
  return note;
}

/** In a loop that is on the host, each op is there for the loop's reason. */
function remarksOn(box) {
  const outer = box.sheet.owner ? remarksOn(box.sheet.owner).filter(({ kind }) => kind === "host") : [];
  return unique([...box.remarks, ...outer]);
}

/** One of the model's ops runs where the main op that it became does. */
function placeNote(box, others) {
  const main = box.side === sides[0] ? others[0] : box, place = main && whereItRuns(main);
  if (!place) return "";
  return main === box || others.length === 1 ? `It runs on ${place}.` : `Its main op, ${main.name}, runs on ${place}.`;
}

function describeBox(box) {
  const others = counterparts(box), isOriginal = box.side === sides[0];
  const isAlone = sides.length > 1 && !others.length && (box.role === "op" || box.sheet.owner?.role === "op");
  const start = box.sheet.owner ? "its loop or branch" : "it";
  const operand = (tensor, i) => tensorRow(tensor, tensor.producer, box.inputs[i].slot);
  return [
    element("h2", "", box.name),
    element("p", "", [box.label || box.role, isOriginal && box.part].filter(Boolean).join(" · ")),
    element("p", "", placeNote(box, others)),
    element("p", "", isOriginal && box.saved ? `The model was saved for ${box.saved}.` : ""),
    ...remarksOn(box).map((remark) => remarkNote(remark, isOriginal ? others : [])),
    element("p", "", isAlone ? ALONE[box.role][sides.indexOf(box.side)] : ""),
    ...section(isOriginal ? "Became" : "Came from", others, link),
    ...cutSection(`To end the model before ${start}`, box.role === "op" ? cutBefore(box) : []),
    ...cutSection("To end the model here", isRefused(box) ? [] : cutAfter(box)),
    ...section("Sub-graphs", box.regions, (sheet) => row(sheet.name, "", () => openSheet(sheet))),
    ...section("From outside", box.outer ? [box.outer] : [], (tensor) => tensorRow(tensor, tensor.producer)),
    ...section("Inputs", [...box.operands.keys()], (i) => operand(box.operands[i], i)),
    ...section("Outputs", box.outputs, (tensor) => tensorRow(tensor)),
    ...section("Attributes", box.attributes, ([name, value]) => row(name, value)),
    ...section("Used by", readersOf(box), link),
  ];
}

/** One model of a pipeline. */
function describeMember(box) {
  const [sheet] = box.regions;
  return [
    element("h2", "", box.name),
    element("p", "", `${box.label} · ${box.type}`),
    row("Open", "Enter", () => openSheet(sheet)),
    ...remarksIn(box).map((remark) => remarkNote(remark, sheet.boxes.filter(({ role }) => role === "op"))),
    ...section(box.side === sides[0] ? "Became" : "Came from", counterparts(box), link),
    ...endSections(sheet),
  ];
}

function endSections(sheet) {
  const ends = (role) => sheet.members.filter((member) => member.role === role);
  const endRow = (box) => tensorRow({ name: box.name, type: [...box.outputs, ...box.operands][0].type }, box);
  return [...section("Inputs", ends("input"), endRow), ...section("Outputs", ends("output"), endRow)];
}

function describeItem(item) {
  return ({ block: describeBlock, model: describeMember }[item.role] ?? describeBox)(item);
}

function describeBlock(block) {
  const path = ancestors(block).map((outer) => outer.name).join(" / ");
  const tensorLink = (tensor) => tensorRow(tensor, tensor.producer);
  return [
    element("h2", "", block.name),
    element("p", "", [path, sizeOfBlock(block)].filter(Boolean).join(" · ")),
    row(view.unfolded.has(block.layer) ? "Fold" : "Unfold", "Enter", () => toggle(block)),
    ...remarksIn(block).map((remark) => remarkNote(remark, block.boxes)),
    ...cutSection("To end the model here", cutAfter(block)),
    ...section("Inputs", entering(block), tensorLink),
    ...section("Outputs", leaving(block), tensorLink),
    ...section("Holds", block.members, link),
  ];
}

function describeModel() {
  const { title, sheets: [main] } = sides.at(-1);
  const models = sides[0].sheets[0].boxes.filter((box) => box.role === "model");
  return [
    element("h2", "", "Overview"),
    element("p", "", "Select an op to see its tensors' names and what it became. Double-click a block to unfold it."),
    ...section("Models", models, (box) => row(box.name, box.type, () => openSheet(box.regions[0]))),
    ...endSections(main),
    ...section("Target", data.notes, (note) => element("p", "", note)),
    ...Object.keys(REMARK_HEADINGS).flatMap(remarkSection),
    ...section("Ops in each part", partTopics, topicRow),
    ...section("Keys", KEY_HELP, ([keys, effect]) => row(effect, keys)),
    ...section(`Ops in ${title}`, kindTopics, topicRow),
  ];
}

function remarkSection(kind) {
  const own = remarks.filter((remark) => remark.kind === kind).sort((a, b) => b.boxes.length - a.boxes.length);
  const ops = unique(own.flatMap((remark) => remark.boxes));
  const count = counted(ops.length, ops[0]?.side === sides[0] ? sides[0].noun : "op");
  return section(REMARK_HEADINGS[kind] + (ops.length ? `: ${count}` : ""), own, topicRow);
}

function describeList(found, topic) {
  const next = topic ? "N" : "Enter in the search box, or N outside it,";
  return [
    element("h2", "", topic?.title ?? `${found.length} found`),
    element("p", "", topic?.reason ?? ""),
    element("p", "", `${next} goes to the next, and Esc back to the overview.`),
    ...sides.flatMap((side) => section(side.title, found.filter((item) => item.side === side), link)),
  ];
}
