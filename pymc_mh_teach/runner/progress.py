"""Show the progress of a run: as one changing line, or as plain lines if output is redirected."""

import math
from datetime import timedelta
from time import monotonic

from rich.progress import Progress, TextColumn

REFRESH_SECONDS, PLAIN_SECONDS = 0.2, 30.0
STAGES = {
    "Jitter": "starting",
    "InitialScales": "finding scales",
    "LaplaceApproximation": "optimizing",
    "ModeSearch": "searching for modes",
    "PilotChains": "searching for modes",
    "SurrogateAdaptation": "fitting a surrogate",
    "WindowedAdaptation": "adapting the proposal",
}


class ProgressLine:
    def __init__(self, is_shown: bool) -> None:
        # No thread refreshes it, since an executor may yet fork this process.
        self.display = Progress(TextColumn("{task.description}", markup=False), auto_refresh=False)
        console = self.display.console
        self.is_live = is_shown and (console.is_interactive or console.is_jupyter)
        self.task, self.is_shown = self.display.add_task(""), is_shown
        self.stage, self.ess, self.calls, self.initial_calls = "", 0.0, 0, 0
        self.expected_calls = math.inf
        self.started_at, self.refreshed_at = monotonic(), -math.inf

    def start(self, calls: int) -> None:
        self.started_at, self.calls, self.initial_calls = monotonic(), calls, calls
        if self.is_live:
            self.display.start()

    def stop(self) -> None:
        if self.is_live:
            self.refresh(force=True)
            self.display.stop()

    def set_stage(self, stage: str) -> None:
        is_new, self.stage = stage != self.stage, stage
        self.refresh(force=is_new)

    def count_call(self) -> None:
        """One more call has been answered."""
        self.calls += 1
        self.refresh()

    def refresh(self, force: bool = False) -> None:
        interval = REFRESH_SECONDS if self.is_live else PLAIN_SECONDS
        if self.is_shown and self.stage and (force or monotonic() > self.refreshed_at + interval):
            self.refreshed_at = monotonic()
            if self.is_live:
                self.display.update(self.task, description=self.format_line(), refresh=True)
            else:
                print(self.format_line(), flush=True)

    def format_line(self) -> str:
        rate = (self.calls - self.initial_calls) / max(monotonic() - self.started_at, 1e-9)
        seconds = max(self.expected_calls - self.calls, 0) / rate if rate else math.inf
        remaining = timedelta(seconds=round(seconds)) if seconds < timedelta.max.days else "?"
        # A warm-up's length is not known ahead, so until its end only the draws are counted.
        bound = "" if self.stage in ("drawing", "done") else "over "
        speed = f"{rate:,.{0 if rate >= 10 else 2}f} calls/s"
        estimates = f"ESS {self.ess:,.0f}, {bound}{remaining} left"
        return f"{self.stage}: {self.calls:,} calls, {speed}, {estimates}"
