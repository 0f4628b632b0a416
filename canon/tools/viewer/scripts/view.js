// What the page shows, and every way to change that. Each change is a step in the browser's history.

const [MOST_OPENED_WHOLE, MOST_AT_FIRST] = [60, 48];
// Browsers limit how often a page may write to its history.
const SAVING_DELAY = 150;

const view = { sheets: [], unfolded: new Set(), selected: null, query: "", topic: null, found: [] };
const panes = [];
let saving = null;

const paneOf = (item) => panes.find((pane) => pane.side === item.side);
const blocksIn = (parent) => parent.members.filter((m) => m.members).flatMap((block) => [block, ...blocksIn(block)]);

/** A small sheet opens whole. In a large one, the blocks that hold much of it unfold, while there is room. */
function firstUnfolded(sheet) {
  const blocks = blocksIn(sheet), total = sheet.boxes.filter((box) => box.role === "op").length;
  if (total <= MOST_OPENED_WHOLE) return blocks;
  const opened = [];
  let shown = sheet.members.length;
  for (const block of blocks.sort((a, b) => b.boxes.length - a.boxes.length)) {
    const isVisible = block.parent === sheet || opened.includes(block.parent);
    if (isVisible && block.boxes.length > total / 5 && shown + block.members.length <= MOST_AT_FIRST) {
      opened.push(block);
      shown += block.members.length - 1;
    }
  }
  return opened;
}

function withUnfolded(blocks) {
  const layers = blocks.map((block) => block.layer).filter((layer) => !view.unfolded.has(layer));
  return layers.length ? new Set([...view.unfolded, ...layers]) : view.unfolded;
}

function withFolded(blocks) {
  const layers = new Set(blocks.map((block) => block.layer));
  return new Set([...view.unfolded].filter((layer) => !layers.has(layer)));
}

const beside = (sheet, other) => sides.map((side) => (side === sheet.side ? sheet : other ?? partner(sheet)));

/** The counterpart to bring into view: if it can be, one that needs no other sheet. */
function chiefCounterpart(item) {
  const others = counterparts(item);
  const shown = others.find((other) => view.sheets.includes(item.sheet) && view.sheets.includes(other.sheet));
  return shown ?? others.find((other) => other.sheet === partner(item.sheet)) ?? others[0];
}

// The changes

/** A block may be selected from afar, to see what it holds. An op is there to be read. */
function select(item, { unfolded, isStep = true, leastZoom = item?.members ? 0 : SMALLEST_READABLE_ZOOM } = {}) {
  if (!item) return view.selected && go({ selected: null });
  const twin = chiefCounterpart(item);
  const outer = [item, twin].filter(Boolean).flatMap(ancestors);
  const change = { selected: item, sheets: beside(item.sheet, twin?.sheet), unfolded: unfolded ?? withUnfolded(outer) };
  go(change, isStep && (item !== view.selected || Boolean(unfolded)), leastZoom);
}

/** Follows a link, or goes to what was found. */
function goTo(item) {
  select(item, { leastZoom: 1 });
}

/** Folds or unfolds a block, or opens the sub-graph of a loop or a branch. */
function toggle(item) {
  if (item.members) select(item, { unfolded: (view.unfolded.has(item.layer) ? withFolded : withUnfolded)([item]) });
  else if (item.regions.length) openSheet(item.regions[0]);
}

function openSheet(sheet) {
  // A model that was inlined is a block of the sheet beside it.
  const twins = sheet.owner?.role === "model" ? counterparts(sheet.owner).filter((twin) => twin.members) : [];
  go({ sheets: beside(sheet), selected: null, unfolded: withUnfolded(twins) });
  if (!twins.length) return;
  paneOf(twins[0]).levelWith(twins[0].members[0], paneOf(sheet), sheet.members[0]);
  camerasMoved();
}

function unfoldAll() {
  go({ unfolded: withUnfolded(view.sheets.flatMap(blocksIn)) });
}

function foldAll() {
  const unfolded = withFolded(view.sheets.flatMap(blocksIn));
  go({ unfolded, selected: view.selected && standIn(view.selected, unfolded) });
}

function listTopic(topic) {
  go({ topic, query: "", selected: null });
}

/** Typing a query is one step, however many letters it has. */
function listMatches(query) {
  go({ query, topic: null, selected: null }, !view.query || Boolean(view.selected));
}

function selectNextFound(direction) {
  const { found, selected } = view;
  const at = found.includes(selected) ? found.indexOf(selected) + direction : Math.min(direction, 0);
  if (found.length) goTo(found.at(at % found.length));
}

// Showing them, and the history

function go(change, isStep = true, leastZoom = 0) {
  if (isStep) save();
  Object.assign(view, change);
  render({ leastZoom });
  if (isStep) history.pushState(snapshot(), "");
  else saveSoon();
}

/** With `cameras`, the panes go there instead of to the selection. */
function render({ cameras, leastZoom = 0 }) {
  const { selected, query, topic } = view;
  const found = (view.found = topic?.boxes ?? (query.trim() ? search(query) : []));
  const lit = selected ? [selected, ...counterparts(selected)] : [];
  panes.forEach((pane, i) => pane.show(view.sheets[i], view.unfolded, selected));
  for (const pane of panes) pane.zoomInTo(leastZoom, lit);
  if (cameras) panes.forEach((pane, i) => pane.move(cameras[i]));
  else if (selected) bringIntoView(selected);
  for (const pane of panes) pane.mark(selected, lit, found);

  if (byId("search").value !== query) byId("search").value = query;
  const isListing = Boolean(topic || query.trim());
  const position = found.includes(selected) ? `${found.indexOf(selected) + 1} of ${found.length}` : null;
  byId("status").textContent = position ?? (isListing ? `${found.length} found` : selected?.name ?? "");
  if (selected) showDetails(describeItem(selected));
  else showDetails(isListing ? describeList(found, topic) : describeModel());
}

function bringIntoView(item) {
  const pane = paneOf(item), twin = chiefCounterpart(item);
  pane.reveal(item);
  if (twin && paneOf(twin).placeOf(twin)) paneOf(twin).levelWith(twin, pane, item);
  else panes.find((other) => other !== pane)?.follow(pane);
}

function camerasMoved() {
  for (const pane of panes) pane.draw();
  saveSoon();
}

function snapshot() {
  return {
    stamp: byId("data").dataset.stamp,
    sheets: view.sheets.map((sheet) => sheet.id),
    unfolded: view.unfolded,
    selected: view.selected?.id,
    topic: view.topic?.id,
    query: view.query,
    cameras: panes.map((pane) => pane.camera),
  };
}

function save() {
  clearTimeout(saving);
  history.replaceState(snapshot(), "");
}

function saveSoon() {
  clearTimeout(saving);
  saving = setTimeout(save, SAVING_DELAY);
}

/** A state from before the file was written again is of another graph, so the page then starts afresh. */
function restore(state) {
  clearTimeout(saving);
  const isOurs = state?.stamp === byId("data").dataset.stamp;
  const { cameras, ...saved } = isOurs ? state : firstState();
  Object.assign(view, {
    sheets: saved.sheets.map((id) => sheets[id]),
    unfolded: saved.unfolded,
    selected: items[saved.selected] ?? null,
    topic: topics[saved.topic] ?? null,
    query: saved.query,
  });
  render({ cameras });
}

function firstState() {
  // canon's side follows the model's, and decides only for the blocks that are its own. A pipeline's steps stay folded.
  const isPipeline = boxes.some((box) => box.role === "model");
  const decides = (block) => block.side === sides[0] || !(isPipeline || sides[0].byLayer.has(block.layer));
  const layers = sheets.flatMap(firstUnfolded).filter(decides).map((block) => block.layer);
  return { sheets: sides.map((side) => side.main), unfolded: new Set(layers), query: "" };
}
