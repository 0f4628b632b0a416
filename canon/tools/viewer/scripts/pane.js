const [ZOOM_STEP, LARGEST_ZOOM, SMALLEST_READABLE_ZOOM] = [1.25, 2, 0.7];
// A pointer that moves fewer pixels than this has clicked, not dragged.
const SHORTEST_DRAG = 5;

/** One side of the page: a scene, and a camera on it. The camera's `x` and `y` are the centre of the view. */
class Pane {
  constructor(side) {
    Object.assign(this, { side, camera: { x: 0, y: 0, zoom: 1 } });
    const root = byId("pane").content.firstElementChild.cloneNode(true);
    const part = (query) => root.querySelector(query);
    [this.view, this.svg, this.menu, this.leave] = [".view", "svg", "select", ".leave"].map(part);
    this.minimap = new Minimap(part(".minimap"), (across, down) => {
      this.roam({ x: across * this.scene.width, y: down * this.scene.height });
    });
    part("h2").textContent = side.title;
    part(".about").textContent = part(".about").title = side.about;
    this.view.ariaLabel = `${side.title} graph. The arrow keys select, fold and unfold.`;
    for (const sheet of side.sheets) this.menu.append(element("option", "", sheet.name));
    part(".sheets").hidden = sheets.length === sides.length;
    this.menu.onchange = () => openSheet(side.sheets[this.menu.selectedIndex]);
    this.leave.onclick = () => select(this.sheet.owner);
    part(".in").onclick = () => this.zoomBy(ZOOM_STEP);
    part(".out").onclick = () => this.zoomBy(1 / ZOOM_STEP);
    part(".fit").onclick = () => this.fit();
    this.listenToPointer();
    byId("details").before(root);
  }

  listenToPointer() {
    let dragged = 0;
    // A redraw replaces the element under the pointer, so the view itself takes the rest of a gesture.
    this.view.onpointerdown = (event) => {
      dragged = 0;
      this.pressed = { item: event.target.closest(".box, .frame")?.item, onSign: event.target.closest(".sign") };
      this.view.setPointerCapture(event.pointerId);
    };
    this.view.onpointermove = (event) => {
      if (!this.view.hasPointerCapture(event.pointerId)) return;
      dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
      if (dragged >= SHORTEST_DRAG) this.scrollBy(-event.movementX, -event.movementY);
    };
    this.view.onclick = (event) => {
      const { item = null, onSign } = this.pressed;
      if (dragged >= SHORTEST_DRAG || event.detail > 1) return;
      this.clicked = onSign ? null : item;
      if (onSign) toggle(item);
      else select(item);
    };
    this.view.ondblclick = () => this.clicked && toggle(this.clicked);
    this.view.addEventListener("wheel", (event) => {
      event.preventDefault();
      if (event.ctrlKey || event.metaKey) this.zoomBy(Math.exp(-event.deltaY / 400));
      else this.scrollBy(event.deltaX, event.deltaY);
    }, { passive: false });
  }

  /** What is in view, in the scene's own units. */
  get area() {
    const { x, y, zoom } = this.camera;
    const [width, height] = [this.view.clientWidth / zoom, this.view.clientHeight / zoom];
    return { x: x - width / 2, y: y - height / 2, width, height };
  }

  get fittingZoom() {
    return Math.min(1, this.view.clientWidth / this.scene.width, this.view.clientHeight / this.scene.height);
  }

  get readableZoom() {
    return clamp(this.view.clientWidth / this.scene.width, SMALLEST_READABLE_ZOOM, 1);
  }

  /** Lays the sheet out again if it must. What was in the middle, or `anchor` if that shows, stays where it was. */
  show(sheet, unfolded, anchor) {
    if (sheet === this.sheet && unfolded === this.unfolded) return;
    const before = sheet === this.sheet ? this.scene.places.get(anchor) ?? this.nearest() : null;
    Object.assign(this, { sheet, unfolded, scene: layOut(sheet, unfolded) });
    for (const pane of panes) pane.landmarks = null;
    this.menu.selectedIndex = this.side.sheets.indexOf(sheet);
    this.leave.disabled = !sheet.owner;
    if (before) {
      // A zoom that showed all of a large scene would leave only specks of a small one.
      this.camera = { ...this.camera, zoom: Math.max(this.camera.zoom, Math.min(this.fittingZoom, this.readableZoom)) };
      const after = this.placeOf(before.item);
      this.move({ x: this.camera.x + centreOf(after).x - centreOf(before).x, y: this.camera.y + after.y - before.y });
    } else {
      this.move({ x: this.scene.width / 2, y: 0, zoom: this.readableZoom });
      const middles = this.boxesAtThisHeight().map((place) => centreOf(place).x).sort((a, b) => a - b);
      if (middles.length) this.move({ x: middles[Math.floor(middles.length / 2)] });
    }
    this.avoidBlank();
  }

  placeOf(item) {
    return item.sheet === this.sheet ? this.scene.places.get(standIn(item, this.unfolded)) : undefined;
  }

  boxesAtThisHeight() {
    const band = { ...this.area, x: 0, width: this.scene.width };
    return [...this.scene.places.values()].filter((place) => !place.isFrame && overlaps(place, band));
  }

  /** The box that is closest to the middle of the view: of those at its height, if there are any. */
  nearest() {
    const { x, y } = this.camera, level = this.boxesAtThisHeight();
    const places = level.length ? level : [...this.scene.places.values()].filter((place) => !place.isFrame);
    return best(places, (place) => -Math.hypot(centreOf(place).x - x, centreOf(place).y - y));
  }

  move(change) {
    this.camera = { ...this.camera, ...change };
    const { width, height } = this.area;
    const within = (at, seen, whole) => (seen >= whole ? whole / 2 : clamp(at, seen / 2, whole - seen / 2));
    this.camera.x = within(this.camera.x, width, this.scene.width);
    this.camera.y = within(this.camera.y, height, this.scene.height);
  }

  /** Where the graph has wandered off to one side, the view goes after it. */
  avoidBlank() {
    const place = this.nearest(), { area } = this;
    const inner = { ...area, x: area.x + area.width / 8, width: area.width * 0.75 };
    if (place && !overlaps(place, inner)) this.move({ x: centreOf(place).x });
    if (place && !overlaps(place, this.area)) this.move({ y: centreOf(place).y });
  }

  /** Goes no closer than it must, and has the first of `lit` that is on its sheet in the middle. */
  zoomInTo(zoom, lit) {
    if (this.camera.zoom >= zoom) return;
    const place = lit.map((item) => this.placeOf(item)).find(Boolean);
    this.move({ zoom, ...(place && centreOf(place)) });
    this.avoidBlank();
  }

  /** Moves only if it must. Of an item that is taller than the view, the top shows. */
  reveal(item) {
    const place = this.placeOf(item), { area } = this;
    const height = Math.min(place.height, area.height - 2 * BOX_HEIGHT);
    if (place.y < area.y || place.y + height > area.y + area.height) this.move({ y: place.y + height / 2 });
    this.revealAcross(place);
  }

  revealAcross(place) {
    const { x, width } = this.area;
    if (place.x < x || place.x + place.width > x + width) this.move({ x: centreOf(place).x });
  }

  /** Puts an item at the height at which another pane shows its counterpart. */
  levelWith(item, leader, counterpart) {
    const onScreen = (leader.placeOf(counterpart).y - leader.camera.y) * leader.camera.zoom;
    this.move({ y: this.placeOf(item).y - onScreen / this.camera.zoom });
    this.reveal(item);
  }

  // What the user does to the camera. The other pane comes along.

  scrollBy(across, down) {
    const { x, y, zoom } = this.camera;
    this.roam({ x: x + across / zoom, y: y + down / zoom });
  }

  roam(change) {
    const { y } = this.camera;
    this.move(change);
    this.avoidBlank();
    if (this.camera.y !== y) panes.find((pane) => pane !== this)?.follow(this);
    camerasMoved();
  }

  zoomBy(factor) {
    const zoom = clamp(this.camera.zoom * factor, smallest(panes.map((pane) => pane.fittingZoom)), LARGEST_ZOOM);
    for (const pane of panes) {
      pane.move({ zoom });
      pane.avoidBlank();
    }
    camerasMoved();
  }

  /** If all is in view already, goes back to a size that can be read. */
  fit() {
    const isFitted = panes.every((pane) => pane.camera.zoom === pane.fittingZoom);
    for (const pane of panes) {
      pane.move({ zoom: isFitted ? pane.readableZoom : pane.fittingZoom });
      pane.avoidBlank();
    }
    if (view.selected) bringIntoView(view.selected);
    camerasMoved();
  }

  /** Scrolls to the heights that answer to the leader's, by interpolating between counterparts. */
  follow(leader) {
    const [theirs, ours] = (leader.landmarks ??= leader.findLandmarks(this));
    if (theirs.length <= 2) return;
    const next = Math.max(1, theirs.findIndex((y) => y > leader.camera.y));
    const share = (leader.camera.y - theirs[next - 1]) / (theirs[next] - theirs[next - 1]);
    this.move({ y: ours[next - 1] + share * (ours[next] - ours[next - 1]) });
    const { area } = leader;
    if (area.y <= 1) this.move({ y: 0 });
    if (area.y + area.height >= leader.scene.height - 1) this.move({ y: this.scene.height });
    this.avoidBlank();
  }

  /** Heights that correspond, here and in the other pane. Sorting each list alone keeps scrolling from jumping back. */
  findLandmarks(other) {
    const [ours, theirs] = [[0, this.scene.height], [0, other.scene.height]];
    for (const { item, y } of this.scene.places.values()) {
      const twin = counterparts(item).find((each) => each.sheet === other.sheet);
      if (twin) {
        ours.push(y);
        theirs.push(other.placeOf(twin).y);
      }
    }
    return [ours, theirs].map((heights) => heights.sort((a, b) => a - b));
  }

  /** A folded block takes the marks of what it hides. */
  mark(selected, lit, found) {
    const visible = (all) => new Set(all.flatMap((item) => this.placeOf(item)?.item ?? []));
    this.marks = { selected, lit: visible(lit), found: visible(found) };
    this.minimap.draw(this.scene, this.marks);
    this.draw();
  }

  draw() {
    const { area } = this;
    this.svg.setAttribute("viewBox", `${area.x} ${area.y} ${area.width} ${area.height}`);
    this.svg.replaceChildren(drawScene(this.scene, area, this.camera.zoom, this.marks));
    this.minimap.frame(this.scene, area);
  }
}

const centreOf = ({ x, y, width, height }) => ({ x: x + width / 2, y: y + height / 2 });
