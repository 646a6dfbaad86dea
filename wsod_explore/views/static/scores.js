import { Picture, chart, choice, clamp, explorer, make, note, panels, slider, toolbar } from "./shared.js";

const THRESHOLDS = Array.from({ length: 256 }, (_, level) => level / 255);

export default explorer((view, { runs, measures, columns, count, example }) => {
  const state = { run: 0, measure: 0, rank: 0 };
  const gallery = make("div");
  const browse = view.latest("browse", paint);
  const change = (name) => (value) => browse(Object.assign(state, { [name]: value }));

  function paint({ name, photo, mask, prediction, error, value }) {
    const picture = (title) => new Picture(title, mask.shape, 400);
    const pictures = [
      picture("Mask").map(mask).legend().range("background", "object"),
      picture("Prediction").map(prediction).legend().range("0", "1").caption(value),
      picture("Error").map(error, { low: -1, colours: "coolwarm" }).legend("coolwarm").range("missed", "false alarm"),
    ];
    if (photo) pictures.unshift(picture("Photo").photo(photo));
    gallery.replaceChildren(make("p", "wsod-name wsod-file", name), panels(pictures, pictures.length, 150));
  }

  const rank = slider("Rank", { min: 0, max: count - 1, value: 0, format: (index) => `${index + 1} of ${count}` }, change("rank"));
  const step = (by) => () => {
    change("rank")(clamp(state.rank + by, 0, count - 1));
    rank.set(state.rank);
  };
  view.keys = { ArrowLeft: step(-1), ArrowRight: step(1) };

  const row = (cell, texts) => make("tr", "", ...texts.map((text) => make(cell, "", text)));
  const table = make("table", "", row("th", ["Run", ...columns]), ...runs.map(({ name, values }) => row("td", [name, ...values.map((value) => value.toFixed(3))])));
  const [precision, fMeasure] = [chart("Precision against recall", "Recall"), chart("F-measure against threshold", "Threshold")];
  precision.set(runs.map((run) => ({ name: run.name, x: run.recall, y: run.precision })));
  fMeasure.set(runs.map((run) => ({ name: run.name, x: THRESHOLDS, y: run.f_curve })));
  view.body.append(
    toolbar(choice("Run", runs.map(({ name }) => name), 0, change("run")), choice("Worst first by", measures, 0, change("measure")), rank),
    gallery,
    table,
    panels([precision, fMeasure], 2, 260),
    note("The arrow keys step through the ranking. Predictions are shown as they are scored: stretched to run from 0 to 1."),
  );
  paint(example);
});
