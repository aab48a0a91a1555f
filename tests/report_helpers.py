"""Parsing a report, and sweeps that run in the test's process."""

from html.parser import HTMLParser
from pathlib import Path
from unittest import mock

import sca_snn
from sca_snn.sweeps.launch import TrainingJob, WorkerSlot


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.urls, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def run_sweep_in_process(file, **options):
    def launch_runs(runs, *_):
        return ((run, TrainingJob()(run, WorkerSlot(None, None))) for run in runs)

    with mock.patch("sca_snn.sweeps.sweep.launch_runs", launch_runs):
        return sca_snn.sweep(file, progress=False, **options)
