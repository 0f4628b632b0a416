// Turns the part of a scene that is in view into SVG. So the size of the graph hardly matters.

// Below this zoom no text could be read.
const SMALLEST_TEXT_ZOOM = 0.15;
const BADGES = { unconverted: "refused", refused: "refused", float: "float", bridged: "rewritten", moved: "moved" };

const compact = (type) => type.replace(/^(b?f|u|i)(?:loat|int|nt)(?=\d)/, "$1").replaceAll(", ", ",");
const isRefused = (item) => remarksIn(item).some(({ kind }) => BADGES[kind] === "refused");

function overlaps(place, area) {
  const across = place.x < area.x + area.width && area.x < place.x + place.width;
  return across && place.y < area.y + area.height && area.y < place.y + place.height;
}

/** `marks` has the selected item, and the sets of those that are lit and found. */
function drawScene(scene, area, zoom, marks) {
  const places = [...scene.places.values()].filter((place) => overlaps(place, area));
  const strokes = scene.strokes.filter(({ top, bottom }) => top < area.y + area.height && bottom > area.y);
  const draw = (place) => drawItem(place, marks, zoom >= SMALLEST_TEXT_ZOOM);
  const drawing = document.createDocumentFragment();
  for (const place of places) if (place.isFrame) drawing.append(draw(place));
  drawing.append(
    shape("path", { class: "edge", d: strokes.map(strokePath).join("") }),
    shape("path", { class: "edge lit", d: strokes.filter((s) => touches(s, marks.selected)).map(strokePath).join("") }),
  );
  for (const place of places) if (!place.isFrame) drawing.append(draw(place));
  return drawing;
}

function touches({ wire, reader }, item) {
  return wire.source === item || (wire.readers.has(item) && (reader ?? item) === item);
}

function strokePath({ fromX, toX, top, bend, bottom, reader }) {
  const middle = (bend + bottom) / 2;
  const arrow = reader ? "m-3,-5 3,5 3,-5" : "";
  return `M${fromX},${top}V${bend}C${fromX},${middle} ${toX},${middle} ${toX},${bottom}${arrow}`;
}

function drawItem({ item, x, y, width, height, isFrame }, marks, withText) {
  const group = shape("g", { class: isFrame ? "frame" : `box ${item.role}`, transform: `translate(${x},${y})` });
  group.classList.toggle("selected", item === marks.selected);
  group.classList.toggle("lit", marks.lit.has(item));
  group.classList.toggle("found", marks.found.has(item));
  const rx = ["input", "output"].includes(item.role) ? height / 2 : 7;
  if (item.members && !isFrame) group.append(shape("rect", { class: "pile", x: 4, y: 4, width, height, rx }));
  group.append(shape("rect", { width, height, rx }));
  if (!isFrame) {
    group.classList.toggle("illegal", isRefused(item));
    tint(group, partsIn(item)[0]?.[0]);
  }
  if (withText) group.append(...(isFrame ? frameTitle(item, width) : boxText(item)));
  return Object.assign(group, { item });
}

function frameTitle(block, width) {
  const name = shorten(block.name, Math.floor(width / 8) - 3);
  return [foldSign("−", 13, 13), shape("text", { x: 26, y: 17, class: "kind" }, name)];
}

function foldSign(sign, x, y) {
  const group = shape("g", { class: "sign", transform: `translate(${x},${y})` });
  group.append(shape("circle", { r: 8 }), shape("text", { y: 4 }, sign));
  return group;
}

function boxText(item) {
  const line = (y, style, text, most) => shape("text", { x: BOX_WIDTH / 2, y, class: style }, shorten(text, most));
  const named = item.role === "input" ? [] : leaving(item).filter((tensor) => tensor.name);
  const names = named.map(({ name, obstacle }) => (obstacle ? `(${name})` : name));
  const top = names.length ? 17 : 23;
  // Nearly every block holds some op that was rewritten.
  const hidden = item.role === "op" ? [] : ["rewritten"];
  const ownOrHeld = remarksIn(item).filter((remark) => remark.kind !== "moved" || item.remarks?.includes(remark));
  const badge = ownOrHeld.map(({ kind }) => BADGES[kind]).find((text) => text && !hidden.includes(text));
  const opens = item.members || item.regions.length;
  return [
    line(top, "kind", item.name, 25),
    line(top + 14, "type", item.members ? sizeOfBlock(item) : compact(item.type), 33),
    line(top + 28, "tensor", names.join(", "), 31),
    ...(opens ? [foldSign(item.members ? "+" : "▸", 0, BOX_HEIGHT / 2)] : []),
    ...(badge ? [shape("text", { x: BOX_WIDTH - 4, y: -3, class: `badge ${badge}` }, badge)] : []),
  ];
}

function sizeOfBlock(block) {
  const onHost = sum(partsIn(block).map(([part, ops]) => (part.startsWith("host") ? ops.length : 0)));
  return counted(block.boxes.length, "op") + (onHost ? `, ${onHost} on the host` : "");
}

function tint(target, part) {
  if (part) {
    target.classList.add("placed");
    target.style.setProperty("--part", colours.get(part));
  }
  return target;
}
