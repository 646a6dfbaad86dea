import { MARK, Picture, at, attentionRow, cellAt, choice, explorer, largest, meanRow, meter, note, panels, percent, probe, toolbar } from "./shared.js";

const sum = (values) => values.reduce((total, value) => total + value, 0);

export default explorer((view, { photo, layers, rollout, rolloutLayers, start }) => {
  // `token` is 0 for the patch under the pointer, else 1 + the index of a class or register token.
  const state = (view.memory.state ??= { layer: layers.length - 1, map: "Mean", token: 0, scale: 1 });
  const source = new Picture("Query", photo.shape);
  const target = new Picture("Attention", photo.shape).legend();
  const shares = ["On its own token", "On other patches", "On class and register tokens"].map(meter);
  const [controls, strip] = [toolbar(), panels([], 8, 96)];
  const point = probe(view, [source, target], () => layers[state.layer].grid, paint, start);
  let thumbnails;

  function rowsOf(layer, query) {
    const heads = Array.from({ length: layer.queries.shape[0] }, (_, head) =>
      attentionRow(at(layer.queries, head), at(layer.keys, head), query));
    const rows = new Map([["Mean", meanRow(heads)], ...heads.map((row, head) => [`Head ${head + 1}`, row])]);
    return thumbnails.has("Rollout") ? rows.set("Rollout", at(rollout, query).data) : rows;
  }

  function paint() {
    const layer = layers[state.layer];
    const { grid, prefix } = layer;
    const { row, column, index } = cellAt(point, grid);
    const query = state.token ? state.token - 1 : prefix.length + index;
    const root = state.scale === 1;
    source.photo(photo).grid(grid);
    source.caption(state.token ? prefix[query] : `row ${row}, column ${column}${point.pinned ? ", pinned" : ""}`);
    for (const [name, weights] of rowsOf(layer, query)) {
      const patches = { data: weights.subarray(prefix.length), shape: grid };
      const high = largest(patches.data);
      const thumbnail = thumbnails.get(name).map(patches, { high, root, smooth: false }).caption(percent(high));
      thumbnail.element.ariaPressed = name === state.map;
      if (name !== state.map) continue;
      target.photo(photo).map(patches, { high, root, smooth: false, opacity: 0.8 });
      target.caption(`${weights.length} tokens`, name === "Rollout" ? `Rollout through ${rolloutLayers} blocks` : `${layer.name}, ${name.toLowerCase()}`);
      target.range("0", percent(high / (root ? 4 : 2)), `${percent(high)} of the attention`);
      const own = weights[query];
      const onPatches = sum(patches.data) - (state.token ? 0 : own);
      [own, onPatches, Math.max(sum(weights) - own - onPatches, 0)].forEach((share, meterIndex) =>
        shares[meterIndex].set(share, `${(100 * share).toFixed(1)}%`));
    }
    if (!state.token) for (const picture of [source, target]) picture.cell(point, grid, MARK);
  }

  function arrange() {
    const { queries, prefix } = layers[state.layer];
    const names = ["Mean", ...Array.from({ length: queries.shape[0] }, (_, head) => `Head ${head + 1}`)];
    if (state.layer >= layers.length - rolloutLayers) names.push("Rollout");
    if (!names.includes(state.map)) state.map = "Mean";
    if (state.token > prefix.length) state.token = 0;
    const thumbnail = (name) => new Picture(name, photo.shape, 224).pickable(() => ((state.map = name), paint()));
    thumbnails = new Map(names.map((name) => [name, thumbnail(name)]));
    strip.replaceChildren(...[...thumbnails.values()].map(({ element }) => element));
    controls.replaceChildren(
      choice("Query", ["Patch", ...prefix], state.token, (token) => ((state.token = token), paint())),
      choice("Colour scale", ["Linear", "Square root"], state.scale, (scale) => ((state.scale = scale), paint())),
    );
    paint();
  }

  const labels = layers.map(({ name }) => name.replace("Block ", ""));
  view.upload();
  view.body.append(
    choice("Layer", labels, state.layer, (layer) => ((state.layer = layer), arrange())),
    controls,
    panels([source, target], 2, 220),
    strip,
    panels(shares),
    note("Point at a patch; click to pin it, or use the arrow keys. Each small map runs up to the weight above it. Click one to enlarge it."),
  );
  arrange();
});
