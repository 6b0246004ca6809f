"""Many runs as one table: the offloading methods side by side, or a grid of settings. See docs/studies.md."""

from sidelink.study.comparing import compare
from sidelink.study.conducting import StudyWatcher
from sidelink.study.results import Study, read_study
from sidelink.study.sweeping import sweep

__all__ = ["Study", "StudyWatcher", "compare", "read_study", "sweep"]
