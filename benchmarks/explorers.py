"""How long the explorers keep a reader waiting, in JupyterLab and Chromium. Run `python -m benchmarks.explorers`."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from playwright.sync_api import Locator

from benchmarks.jupyter_lab import Lab, open_lab

SETUP = """
from wsod_explore.data.samples import sample_path, sample_photo
from wsod_explore.models.classifier import load_classifier
from wsod_explore.models.encoders import load_encoder
from wsod_explore.views.annotator import annotate
from wsod_explore.views.attention import explore_attention
from wsod_explore.views.labels import explore_labels
from wsod_explore.views.losses import explore_losses
from wsod_explore.views.tokens import explore_tokens
photo, encoder, classifier = sample_photo(), load_encoder(), load_classifier()
t2t = load_encoder("t2t_vit_t_14", pretrained=False)
"""
FIRST_VIEW = """async (code) => {
  const cell = jupyterapp.shell.currentWidget.content.activeCell.model;
  cell.outputs.clear();
  cell.sharedModel.setSource(code);
  await new Promise(requestAnimationFrame);
  const start = performance.now();
  await jupyterapp.commands.execute("notebook:run-cell");
  while (!document.querySelector(".wsod canvas")) {
    if (performance.now() - start > 60000) throw new Error(`No explorer came from ${code}`);
    await new Promise(requestAnimationFrame);
  }
  return performance.now() - start;
}"""
# Reading a pixel back makes the browser finish drawing each canvas.
POINTER = """async (root) => {
  const canvases = [...root.querySelectorAll(".wsod-panel > canvas")];
  const { left, top, width, height } = canvases[0].getBoundingClientRect();
  const times = [];
  for (let step = 1; step < 60; step++) {
    await new Promise(requestAnimationFrame);
    const start = performance.now();
    const place = { clientX: left + width * step / 60, clientY: top + height * step / 60 };
    canvases[0].dispatchEvent(new PointerEvent("pointermove", place));
    for (const canvas of canvases) canvas.getContext("2d").getImageData(0, 0, 1, 1);
    root.getBoundingClientRect();
    times.push(performance.now() - start);
  }
  return times;
}"""
# Each slider takes five values that it has not had, so no answer comes from a cache.
SLIDERS = """async (root) => {
  const times = [];
  for (const input of root.querySelectorAll("input[type=range]:not([aria-label=Brush], [aria-label=Picture])")) {
    const first = input.valueAsNumber;
    times.push([]);
    for (const steps of [-3, -2, -1, 1, 2]) {
      const start = performance.now();
      input.value = first + steps * input.step;
      input.dispatchEvent(new Event("input"));
      await new Promise((answered) => new MutationObserver(answered).observe(root, { attributeFilter: ["aria-busy"] }));
      await new Promise(requestAnimationFrame);
      times.at(-1).push(performance.now() - start);
    }
  }
  return times;
}"""
ROUND_TRIP = """async () => {
  const start = performance.now();
  await jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({ code: "pass" }).done;
  await new Promise(requestAnimationFrame);
  return performance.now() - start;
}"""


def _open(lab: Lab, code: str) -> tuple[Locator, float]:
    "The explorer that `code` shows, and the median of three times from running the cell to its canvases."
    first_view = median(lab.page.evaluate(FIRST_VIEW, code) for _ in range(3))
    return lab.page.locator(".wsod"), first_view


def measure_explorers() -> dict[str, float]:
    "Median milliseconds by name. A slider figure is that of the explorer's slowest slider."
    figures = {}
    with TemporaryDirectory() as folder, open_lab(Path(folder)) as lab:
        lab.run(SETUP)
        figures["baseline: an empty request to the kernel"] = median(lab.page.evaluate(ROUND_TRIP) for _ in range(9))
        for name, code, stage in (
            ("attention, DINOv2-S", "explore_attention(photo, encoder)", "12"),
            ("attention, T2T-ViT, 3,136 tokens", "explore_attention(photo, t2t)", "T2T 1"),
            ("tokens, DINOv2-S", "explore_tokens(photo, encoder)", "Block 12"),
            ("tokens, T2T-ViT, 3,136 tokens", "explore_tokens(photo, t2t)", "Soft split 1"),
        ):
            explorer, figures[f"first view: {name}"] = _open(lab, code)
            explorer.get_by_role("button", name=stage, exact=True).click()
            figures[f"pointer to paint: {name}"] = median(explorer.evaluate(POINTER))
        for name, code in (
            ("labels", "explore_labels(photo, photo[..., 0] > 150, classifier, encoder)"),
            ("losses", "explore_losses()"),
            ("annotator", "annotate(sample_path('chelsea'), 'points')"),
        ):
            explorer, figures[f"first view: {name}"] = _open(lab, code)
            if name == "annotator":
                explorer.locator("canvas").first.click()
            if name == "labels":
                explorer.get_by_role("button", name="Token affinity").click()  # the longest chain of steps
            figures[f"slider: {name}"] = max(median(times) for times in explorer.evaluate(SLIDERS))
    return dict(sorted(figures.items()))


if __name__ == "__main__":
    for name, milliseconds in measure_explorers().items():
        print(f"{name:<54}{milliseconds:8.1f} ms")
