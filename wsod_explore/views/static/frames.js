import { MARK, Picture, at, attentionRow, cellAt, choice, explorer, largest, make, meanRow, note, panels, percent, probe, swatches, toolbar } from "./shared.js";
import { heading, marker, section, timeline, valueAt } from "./timeline.js";

const smallest = (values) => values.reduce((least, value) => Math.min(least, value));
const total = (values) => values.reduce((sum, value) => sum + value, 0);

/** One head's keys of the frames `others`, end to end, as `tokens features`. */
function otherKeys(keys, head, others) {
  const [, , tokens, features] = keys.shape;
  const data = new Float32Array(others.length * tokens * features);
  others.forEach((frame, index) => data.set(at(at(keys, frame), head).data, index * tokens * features));
  return { data, shape: [others.length * tokens, features] };
}

export default explorer((view, { names, thumbnails, length, grid, parts, directions, missing }) => {
  const [{ layers, levels, maps, photos }] = parts;
  const shape = photos.shape.slice(1);
  const heads = Array.from({ length: layers[0]?.queries.shape[1] ?? 0 }, (_, head) => head);
  const state = (view.memory.state ??= { layer: -1, head: 0, level: levels.length - 1, scale: 0 });
  const picture = (name) => new Picture(name, shape, 320);
  const source = new Picture("Query", shape, 560);
  const targets = Array.from({ length: layers.length ? length - 1 : 0 }, (_, index) => picture(`Other frame ${index + 1}`));
  const flow = picture("Flow");
  const gates = Object.fromEntries(Object.keys(levels[0]).map((name) => [name, picture(name).legend()]));
  const decoded = Object.fromEntries(Object.keys(maps).map((name) => [name, picture(name).legend().range("0", "1")]));
  const strip = names.map((name, index) => new Picture(name, shape, 96).photo(at(thumbnails, index)).pickable(() => clock.go(index)));
  let position = 0;
  let shown; // What `arrange` prepared for `pointed`.
  const point = probe(view, [source, flow, ...Object.values(gates), ...Object.values(decoded)], () => grid, pointed);

  function pointed() {
    const { row, column, index } = cellAt(point, grid);
    const { photo, others, attending, marks } = shown;
    source.photo(photo).grid(grid).cell(point, grid, MARK);
    source.caption(`row ${row}, column ${column}${point.pinned ? ", pinned" : ""}`, `Frame ${names[position]}`);
    marks.forEach((mark) => mark());
    if (!targets.length) return;
    const weights = meanRow(attending.map(({ queries, keys }) => attentionRow(queries, keys, index)));
    const [low, high] = [state.scale ? 0 : smallest(weights), largest(weights)];
    targets.forEach((target, slot) => {
      const share = at({ data: weights, shape: [targets.length, ...grid] }, slot);
      if (state.alone) target.map(share, { low, high, smooth: false });
      else target.photo(others[slot].photo).map(share, { low, high, smooth: false, opacity: 0.75 });
      target.caption(`${(100 * total(share.data)).toFixed(1)}%`, `Frame ${others[slot].name}`);
    });
    source.range(percent(low), "of its attention on one patch", percent(high));
  }

  function arrange() {
    const part = parts[Math.floor(position / length)];
    const frame = position - part.start;
    const others = Array.from({ length }, (_, index) => index).filter((index) => index !== frame);
    const layer = part.layers.at(state.layer);
    const marks = [];
    const follow = (target, map) => {
      const mark = marker(target);
      marks.push(() => mark(point).caption(map ? valueAt(map, point).toFixed(3) : ""));
    };
    follow(flow.photo(at(part.flows, frame)));
    for (const [name, target] of Object.entries(gates)) {
      const all = part.levels[state.level][name]; // One scale for the group, so that its frames can be compared.
      const [low, high] = [smallest(all.data), largest(all.data)];
      follow(target.map(at(all, frame), { low, high, smooth: false }).range(low.toFixed(3), high.toFixed(3)), at(all, frame));
    }
    for (const [name, target] of Object.entries(decoded)) follow(target.map(at(part.maps[name], frame)), at(part.maps[name], frame));
    strip.forEach(({ element }, index) => {
      element.ariaPressed = index === position;
      element.style.opacity = index >= part.start && index < part.start + length ? 1 : 0.45;
    });
    shown = {
      marks,
      photo: at(part.photos, frame),
      others: others.map((index) => ({ name: names[part.start + index], photo: at(part.photos, index) })),
      attending: heads.filter((head) => !state.head || head === state.head - 1).map((head) =>
        ({ queries: at(at(layer.queries, frame), head), keys: otherKeys(layer.keys, head, others) })),
    };
    pointed();
  }

  const option = (label, options, name) => choice(label, options, ((state[name] ?? 0) + options.length) % options.length, (value) => ((state[name] = value), arrange()));
  const partOf = (index) => Math.floor(index / length);
  const clock = timeline(view, "Frame", { names, value: 0, parts, partOf, interval: 160 }, (to) => ((position = to), arrange()));
  const controls = !targets.length ? [] : [toolbar(
    ...(layers.length > 1 ? [option("Layer", layers.map((_, index) => `${index + 1}`), "layer")] : []),
    option("Head", ["Mean", ...heads.map((head) => `${head + 1}`)], "head"),
    option("Colour scale", ["Lowest to highest", "From zero"], "scale"),
    option("Show", ["Over the frame", "Maps alone"], "alone"),
  )];
  if (targets.length) source.legend();
  for (const { element } of strip) element.firstChild.style.display = "none";
  flow.element.append(swatches(Object.entries(directions).map(([name, colour]) => [`rgb(${colour})`, name])));
  const film = panels(strip, 16, 40);
  film.style.gap = "12px";
  const { Prediction: prediction, ...edges } = decoded;
  const beside = panels([...targets, prediction], targets.length ? 2 : 1, 120);
  const fusion = toolbar(heading("Fusion:", "HTA mixes the frame with its flow."));
  if (Object.keys(gates).length) fusion.append(option("Level", levels.map((_, index) => `C${index + 1}`), "level"));
  view.upload("Upload a clip", "clip");
  view.actions.querySelector("input")?.setAttribute("accept", "video/*,.mkv,.avi,.mts");
  view.body.append(
    clock,
    film,
    ...missing.map((sentence) => make("strong", "", sentence)),
    ...controls,
    panels([source, beside], 2, 260),
    section(fusion, panels([flow, ...Object.values(gates)], 4, 150)),
    section(heading("Edges:", "region guidance keeps those that lie in the salient region."), panels(Object.values(edges), 3, 150)),
    note(`${targets.length ? `LCFA relates ${length} frames at a time, the bright ones on the strip. Point at a patch to see how it shares its attention among the others. ` : ""}Click to pin the point; Space plays. The prediction is the network's, before any sharpening.`),
  );
  clock.start();
});
