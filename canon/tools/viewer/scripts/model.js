// The data, linked up. A side has sheets: its main graph and each sub-graph. A sheet holds a tree of items, which are
// boxes (ops, inputs, outputs and a pipeline's models) and blocks of them.

const data = JSON.parse(byId("data").textContent);
const { sides, sheets, boxes } = data;
const items = [...boxes];

const REMARK_HEADINGS = {
  unconverted: "Cannot be converted",
  refused: "Refused by the target",
  host: "On the host",
  float: "Left in float",
  bridged: "Rewritten for the target",
  moved: "Moved out of a loop",
};
const DEVICE_COLOURS = ["#1a9e6c", "#1493b8", "#7c5cdb", "#6a9a1f"];
const HOST_COLOURS = ["#e07b1a", "#d1497f", "#b8930b"];

function linkSheet(sheet, side, owner) {
  Object.assign(sheet, { id: sheets.indexOf(sheet), side, owner, depth: 0 });
  side.sheets.push(sheet);
  linkMembers(sheet, sheet);
}

function linkMembers(parent, sheet) {
  parent.members = parent.members.map((member) => {
    const item = typeof member === "number" ? boxes[member] : member;
    Object.assign(item, { parent, sheet, side: sheet.side, depth: parent.depth + 1 });
    if (item.members) linkBlock(item);
    else linkBox(item, member);
    return item;
  });
  parent.boxes = parent.members.flatMap((member) => member.boxes);
}

function linkBlock(block) {
  Object.assign(block, { id: items.length, role: "block", regions: [] });
  items.push(block);
  linkMembers(block, block.sheet);
}

function linkBox(box, id) {
  Object.assign(box, { id, boxes: [box], remarks: [], regions: box.regions.map((number) => sheets[number]) });
  for (const tensor of box.outputs) Object.assign(tensor, { producer: box, readers: [] });
  const tensorOf = (input) => ("box" in input ? boxes[input.box].outputs[input.result] : input);
  box.operands = box.inputs.map(tensorOf);
  box.outer &&= tensorOf(box.outer);
  // What is computed from weights alone is as good as a weight.
  box.isFed = box.role === "input" || box.operands.some(({ producer }) => producer?.isFed);
  for (const tensor of box.operands) tensor.readers?.push(box);
  for (const region of box.regions) linkSheet(region, box.side, box);
}

const otherSide = (side) => sides.find((each) => each !== side);
const ancestors = (item) => (item.parent.parent ? [...ancestors(item.parent), item.parent] : []);

const readersOf = (box) => unique(box.outputs.flatMap((tensor) => tensor.readers));

/** The items of the other side that this one became, or came from. The main one is the first. */
function counterparts(item) {
  const other = otherSide(item.side);
  if (!other) return [];
  if (other.byLayer.has(item.layer)) return other.byLayer.get(item.layer);
  const found = unique(item.boxes.flatMap((box) => box.origins).flatMap((origin) => other.byOrigin.get(origin) ?? []));
  // Inputs and outputs are matched by name, and sub-graphs may use a name again.
  const isBeside = (box) => box.sheet === partner(item.sheet);
  const matching = found.filter((box) => box.role === "op" || isBeside(box));
  // An input may hand in the result of an op that was moved out of the loop.
  if (!matching.length && item.outer?.producer) return counterparts(item.outer.producer).filter(isBeside);
  // What an op became itself comes before an op that only took in a part of it.
  const isOwn = (box) => box.number === item.number && box.work > 0;
  return matching.sort(
    (a, b) => b.regions.length - a.regions.length || isOwn(b) - isOwn(a) || b.work - a.work || a.id - b.id,
  );
}

/** The sheet that the other pane shows beside this one. */
function partner(sheet) {
  return (sheet.partner ??= findPartner(sheet));
}

function findPartner(sheet) {
  const { owner } = sheet;
  if (!owner) return otherSide(sheet.side).sheets[0];
  const twins = sheet.boxes.filter((box) => box.role === "op").flatMap(counterparts);
  const candidates = largestFirst(groupBy(twins, (box) => [box.sheet])).map(([candidate]) => candidate);
  // Most of a loop's ops may have been moved out of it, or only count its trips.
  const twinOwners = counterparts(owner).filter((box) => box.regions?.length === owner.regions.length);
  const alike = candidates.find((candidate) => twinOwners.includes(candidate.owner));
  return alike ?? twinOwners[0]?.regions[owner.regions.indexOf(sheet)] ?? candidates[0] ?? partner(owner.sheet);
}

/** The tensors that come into a block, apart from constants. */
function entering(block) {
  const inside = new Set(block.boxes);
  return unique(block.boxes.flatMap((box) => box.operands)).filter(({ producer }) => producer && !inside.has(producer));
}

/** The tensors of an item that are read outside it. */
function leaving(item) {
  if (!item.leaving) {
    const inside = new Set(item.boxes);
    const isReadOutside = ({ readers }) => readers.some((reader) => !inside.has(reader));
    item.leaving = item.boxes.flatMap((box) => box.outputs).filter(isReadOutside);
  }
  return item.leaving;
}

/** An op in a sub-graph runs where the loop or the branch does. */
const partOf = (box) => box.part ?? (box.role === "op" && box.sheet.owner ? partOf(box.sheet.owner) : null);

/** A toolchain that splits the model by itself gives no parts, only the ops that it leaves to the host. */
const placementOf = (box) => partOf(box) ?? (fallsBack(box) ? "host" : null);
const fallsBack = (box) => box.remarks.some(({ kind }) => kind === "host") && box.side !== sides[0];

/** Where one of canon's ops runs, for a target that has more than one place. */
function whereItRuns(box) {
  if (box.role !== "op" || box.side === sides[0]) return null;
  const isOnHost = (op) => fallsBack(op) || Boolean(op.sheet.owner && isOnHost(op.sheet.owner));
  const hasHost = remarks.some(({ kind }) => kind === "host");
  return partOf(box) ?? (hasHost ? (isOnHost(box) ? "the host" : "the device") : null);
}

/** The parts that an item's ops lie in, the one with most of them first. */
function partsIn(item) {
  return (item.parts ??= largestFirst(groupBy(item.boxes, (box) => (placementOf(box) ? [placementOf(box)] : []))));
}

/** The remarks on an item, and on everything in it. */
function remarksIn(item) {
  const nested = (box) => box.regions.flatMap(remarksIn);
  return (item.allRemarks ??= unique(item.boxes.flatMap((box) => [...box.remarks, ...nested(box)])));
}

for (const side of sides) {
  side.sheets = [];
  linkSheet(sheets[side.main], side, null);
  for (const namesakes of groupBy(side.sheets, (sheet) => [sheet.name]).values()) {
    if (namesakes.length > 1) namesakes.forEach((sheet, i) => (sheet.name += ` ${i + 1}`));
  }
  const own = items.filter((item) => item.side === side);
  side.byOrigin = groupBy(own, (item) => item.origins ?? []);
  side.byLayer = groupBy(own, (item) => ("layer" in item ? [item.layer] : []));
}

// A topic is a list of ops that the overview offers: those with one remark, in one part, or of one kind.
const topics = [];

function addTopic(topic) {
  topics.push(Object.assign(topic, { id: topics.length }));
  return topic;
}

const remarks = data.remarks.map(({ kind, reason, boxes: numbers }) => {
  const remark = addTopic({ kind, title: REMARK_HEADINGS[kind], reason, boxes: numbers.map((n) => boxes[n]) });
  for (const box of unique([...remark.boxes, ...remark.boxes.flatMap(counterparts)])) box.remarks.push(remark);
  return remark;
});

function topicsBy(keyOf) {
  const ops = boxes.filter((box) => box.role === "op" && box.side === sides.at(-1) && keyOf(box));
  return [...groupBy(ops, (box) => [keyOf(box)])].map(([title, members]) => addTopic({ title, boxes: members }));
}

const partNumber = (topic) => Number(topic.title.split(" ").at(-1));
const partTopics = topicsBy((box) => box.part).sort((a, b) => partNumber(a) - partNumber(b));
const kindTopics = topicsBy((box) => box.name).sort((a, b) => b.boxes.length - a.boxes.length);

const colours = new Map([["host", HOST_COLOURS[0]]]);
for (const [onHost, names] of groupBy(unique(boxes.flatMap((box) => box.part ?? [])), (n) => [n.startsWith("host")])) {
  const palette = onHost ? HOST_COLOURS : DEVICE_COLOURS;
  names.forEach((name, i) => colours.set(name, palette[i % palette.length]));
}
