"""The loop of teaching, checking and certifying, as the browser drives it. Read in this order:

- `record`: what `job.json` holds.
- `site`: the images and the classes that the page may show.
- `answers`: a file of labels, which is the only record of its answers.
- `teaching`: what to ask next, and what the labels have gained.
- `checking`: planning a check, its progress, and which corrections it allows.
- `files`: writing and withdrawing the run, the statement and the ONNX file.
- `show`: all of that in words, for the page.
- `loop`: `Job`, which takes the page's requests and goes from one phase to the next.
"""

from edm_theory.site.job.loop import Job

__all__ = ["Job"]
