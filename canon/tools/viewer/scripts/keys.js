// The keyboard. A graph is walked like a tree of folders, so that every item can be reached.

const KEY_HELP = [
  ["Tab", "Next pane or button"],
  ["↑ ↓ Home End", "Select in a pane"],
  ["→ ← Enter", "Unfold, fold, enter a loop"],
  ["Shift+arrows PgUp PgDn", "Scroll"],
  ["+ − F", "Zoom, and zoom to fit"],
  ["C", "Copy the output's name"],
  ["D", "To the details and back"],
  ["/ Enter", "Search, and go to the next"],
  ["N Shift+N", "Next and previous of a list"],
  ["Esc", "Overview"],
];
const SCROLL_STEP = 80;

const PAGE_KEYS = {
  "/": () => byId("search").select(),
  "+": () => currentPane().zoomBy(ZOOM_STEP),
  "=": () => currentPane().zoomBy(ZOOM_STEP),
  "-": () => currentPane().zoomBy(1 / ZOOM_STEP),
  f: () => currentPane().fit(),
  c: copySelectedName,
  d: () => (byId("details").contains(document.activeElement) ? currentPane().view : byId("details")).focus(),
  n: (event) => selectNextFound(event.shiftKey ? -1 : 1),
};

const PANE_KEYS = {
  ArrowDown: (pane, event) => stepBy(pane, 1, event),
  ArrowUp: (pane, event) => stepBy(pane, -1, event),
  ArrowRight: stepInto,
  ArrowLeft: stepOut,
  Enter: (pane) => cursorIn(pane) && toggle(cursorIn(pane)),
  Home: (pane) => select(visibleItems(pane)[0]),
  End: (pane) => select(visibleItems(pane).at(-1)),
  PageDown: (pane) => pane.scrollBy(0, pane.view.clientHeight - SCROLL_STEP),
  PageUp: (pane) => pane.scrollBy(0, SCROLL_STEP - pane.view.clientHeight),
};
const SCROLL_KEYS = { ArrowDown: [0, 1], ArrowUp: [0, -1], ArrowRight: [1, 0], ArrowLeft: [-1, 0] };

const focusedPane = () => panes.find((pane) => pane.view === document.activeElement);
const currentPane = () => focusedPane() ?? (view.selected ? paneOf(view.selected) : panes[0]);
const visibleItems = (pane) => [...pane.scene.places.keys()];

/** The selection, or its counterpart in this pane. */
function cursorIn(pane) {
  return [...pane.marks.lit][0];
}

/** With nothing selected, the walk starts at the first item in view. A key that is held makes one step of history. */
function stepBy(pane, direction, event) {
  const order = visibleItems(pane), cursor = cursorIn(pane);
  const inView = (item) => !pane.placeOf(item).isFrame && overlaps(pane.placeOf(item), pane.area);
  const next = cursor ? order[order.indexOf(cursor) + direction] : order.find(inView);
  if (next) select(next, { isStep: !event.repeat });
}

function stepInto(pane) {
  const cursor = cursorIn(pane);
  if (!cursor) return;
  if (pane.placeOf(cursor).isFrame) select(cursor.members[0]);
  else toggle(cursor);
}

function stepOut(pane) {
  const cursor = cursorIn(pane);
  if (cursor && pane.placeOf(cursor).isFrame) toggle(cursor);
  else if (cursor && cursor.parent !== pane.sheet) select(cursor.parent);
  else if (pane.sheet.owner) select(pane.sheet.owner);
}

function copySelectedName() {
  if (!view.selected) return;
  const names = cutAfter(view.selected).map((tensor) => tensor.name);
  if (names.length) copy(names.join(","));
  else byId("status").textContent = "No name here that --outputs takes";
}

function actionFor(event) {
  const pane = focusedPane(), { key, shiftKey, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return null;
  if (key === "Escape") return showOverview;
  if (target === byId("search")) return key === "Enter" ? () => selectNextFound(shiftKey ? -1 : 1) : null;
  if (target.tagName === "SELECT") return null;
  if (pane && shiftKey && key in SCROLL_KEYS) {
    return () => pane.scrollBy(...SCROLL_KEYS[key].map((direction) => direction * SCROLL_STEP));
  }
  if (pane && key in PANE_KEYS) return () => PANE_KEYS[key](pane, event);
  return PAGE_KEYS[key.toLowerCase()];
}

function showOverview() {
  if (document.activeElement === byId("search")) currentPane().view.focus();
  if (view.selected || view.query || view.topic) listTopic(null);
}

function onKey(event) {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  action(event);
}
