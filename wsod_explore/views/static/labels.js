import { Picture, choice, explorer, note, panels, percent, slider, toolbar } from "./shared.js";

export default explorer((view, { photo, mask, seeds, sliders, defaults, labels }) => {
  const settings = Object.assign((view.memory.settings ??= { ...defaults }), { seed: 0 });
  const pictures = Object.fromEntries(Object.keys(labels).map((name) => [name, new Picture(name, photo.shape, 384)]));
  const refine = view.latest("refine", (answer) => ((labels = answer), paint()));
  const change = (name) => (value) => refine(Object.assign(settings, { [name]: value }));

  function paint() {
    for (const [name, { map, scores }] of Object.entries(labels)) {
      const picture = pictures[name];
      if (view.memory.asMaps) picture.map(map);
      else picture.photo(photo).map(map, { opacity: 0.7 });
      const scored = scores ? `S ${scores.s_measure.toFixed(3)} · MAE ${scores.mae.toFixed(3)}` : "";
      picture.caption(map.data.some((value) => value > 0) ? scored : "empty");
    }
  }

  for (const { panel, name, label, ...range } of sliders) {
    pictures[panel].element.append(slider(label, { ...range, value: settings[name] }, change(name)));
  }
  pictures.CAM.legend().range("0 background", "object 1");
  const first = new Picture(mask ? "Photo and mask" : "Photo", photo.shape, 384).photo(photo);
  if (mask) first.tint(mask, [34, 229, 255], { opacity: 0.4 });
  const classes = seeds.map(({ name, probability, map }, index) => {
    const picture = new Picture(`Class ${index}`, photo.shape, 200).photo(photo).map(map, { opacity: 0.7 });
    const likelihood = probability === null ? "" : probability < 0.001 ? "<0.1%" : percent(probability);
    picture.element.ariaPressed = index === 0;
    return picture.caption(likelihood, name).pickable(() => {
      for (const other of classes) other.element.ariaPressed = other === picture;
      change("seed")(index);
    });
  });
  view.upload();
  view.upload("Upload its mask", "mask");
  view.body.append(
    panels(classes, 6, 100),
    toolbar(
      choice("PAMR and superpixels start from", ["The CAM", "Token affinity"], Number(settings.chained), change("chained")),
      choice("Show", ["Over the photo", "Maps alone"], view.memory.asMaps ?? 0, (asMaps) => ((view.memory.asMaps = asMaps), paint())),
    ),
    panels([first, ...Object.values(pictures)], 3, 230),
    note(`Click a class to start from its CAM. PAMR gives MFNet's label Y1. Superpixels and then the CRF give Y2. ${mask ? "S-measure and MAE are" : "Upload a mask for scores. All is"} computed at ${labels.CAM.map.shape.toReversed().join(" × ")} pixels.`),
  );
  paint();
  if (Object.entries(defaults).some(([name, value]) => settings[name] !== value)) refine(settings);
});
