"""Answers under the shop's rules. Every kind of request takes this one path, from whatever interface.

A request is assigned an arm of its scenario. The arm's source ranks the items that pass the filters, the
arm's rules make a list of them, and one page of that list is answered and recorded.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any

from ..catalog.catalog import Catalog
from ..config.units import now_ms
from ..errors import InputError, StoreError
from ..experiments.recording import Recorder, ServedAnswer
from ..monitoring.logs import Complaint
from ..rules.attributes import keys_of
from ..rules.paging import MAX_POSITIONS, ShownItems
from ..rules.rules import Rules
from .answers import Answers
from .pages import make_pages
from .requests import Answer, AnswerOptions, Reason, Request, Result, new_request_ids
from .scenarios import Arm, Scenario, ScenarioConfig, Scenarios
from .service import Service
from .sources import ModelSource
from .stock import Filter

RECORD_SECONDS = 0.2
RELOAD_SECONDS = 0.25
_log = logging.getLogger(__name__)


class Storefront:
    """Safe to call from any number of threads."""

    def __init__(self, service: Service, config: ScenarioConfig, shown_file: Path | None = None) -> None:
        """Processes that name the same `shown_file` continue each other's pages."""
        self.service = service
        self.scenarios = Scenarios(config, service)
        self.recorder = Recorder(service.store)
        self._recording_problem: str | None = None
        self._shown = ShownItems(shown_file)
        self._no_scenario = Scenario("", (Arm(None, Rules(), ModelSource(service)),), None, 0)

    def answer(self, requests: Sequence[Request], options: AnswerOptions) -> list[Answer]:
        """One answer for each request, in order. Raises `InputError` and `NotReadyError`."""
        _check_page(options)
        scenario = self.scenarios[options.scenario] if options.scenario else self._no_scenario
        catalog = self.service.catalog if options.titles else None
        by_place: dict[int, Answer] = {}
        served: list[ServedAnswer] = []
        for number, places in _by_arm(scenario, requests, options.arm).items():
            arm = scenario.arms[number]
            own = [requests[place] for place in places]
            pages = make_pages(self.service, self._shown, arm.source, arm.rules, own, options)
            answers = _as_answers(pages, arm, catalog)
            if options.scenario and not (options.preview or options.arm):
                served += _as_served(own, answers, pages, scenario, number)
            by_place.update(zip(places, answers, strict=True))
        self.recorder.add(served)
        return [by_place[place] for place in range(len(requests))]

    def narrowed(self, filter_: Filter, scenario: str | None, user: str | None) -> Filter:
        """The filter, and that of the user's arm of the scenario too: for completions and facets."""
        if not scenario:
            return filter_
        chosen = self.scenarios[scenario]
        [arm] = _by_arm(chosen, [Request(user)], None)
        return filter_.narrowed(chosen.arms[arm].rules.filter)

    def problems(self) -> list[str]:
        """What an operator should know of."""
        refused = self.scenarios.problem and f"the scenarios stay as they were: {self.scenarios.problem}"
        unrecorded = self._recording_problem and f"answers are not being recorded: {self._recording_problem}"
        return [problem for problem in (refused, unrecorded) if problem]

    def background_tasks(self) -> dict[str, Callable[[threading.Event], None]]:
        """What a server runs beside its requests until the event is set, by the name of each thread."""
        return {"scenario-reloader": self._keep_reloading, "answer-recorder": self._keep_recording}

    def _keep_reloading(self, stop: threading.Event) -> None:
        complaint = Complaint(_log, "the scenarios stay as they were: %s")
        while not stop.wait(RELOAD_SECONDS):
            self.scenarios.refresh()
            complaint.note(self.scenarios.problem)

    def _keep_recording(self, stop: threading.Event) -> None:
        complaint = Complaint(_log, "answers are not being recorded: %s")
        stopping = False
        while True:
            try:
                if self.scenarios.by_name:
                    self.recorder.prepare()
                self.recorder.flush()
                self._recording_problem = None
            except StoreError as error:
                self._recording_problem = str(error)
            complaint.note(self._recording_problem)
            if stopping:
                return
            stopping = stop.wait(RECORD_SECONDS)


def _check_page(options: AnswerOptions) -> None:
    if not 1 <= options.k <= MAX_POSITIONS:
        raise InputError(f"k must be between 1 and {MAX_POSITIONS}, not {options.k}")
    if not 0 <= options.offset <= MAX_POSITIONS - options.k:
        raise InputError(f"a list ends after {MAX_POSITIONS} items, so offset must be from 0 to that less k")


def _by_arm(
    scenario: Scenario, requests: Sequence[Request], previewed: str | None
) -> Mapping[int, Sequence[int]]:
    """The places of each arm's requests. A request with no user gets the control."""
    everyone = range(len(requests))
    if previewed:
        names = [arm.name for arm in scenario.arms]
        if previewed not in names:
            there = ", ".join(filter(None, names)) or "none"
            raise InputError(f"the scenario has no arm {previewed[:100]!r}; it has: {there}")
        return {names.index(previewed): everyone} if requests else {}
    if not scenario.experiment:
        return {0: everyone} if requests else {}
    places = defaultdict(list)
    for place, request in enumerate(requests):
        places[scenario.experiment.arm_of(request.user) if request.user else 0].append(place)
    return places


def _as_answers(pages: Answers, arm: Arm, catalog: Catalog | None) -> list[Answer]:
    """With titles from the `catalog`, if there is one."""
    titles = catalog.titles(pages.keys) if catalog else repeat(None)
    results = list(map(Result, pages.ids.tolist(), pages.scores.tolist(), titles))
    if pages.why:
        _add_reasons(results, pages.why, catalog)
    spans = pairwise(pages.starts.tolist())
    return [
        Answer(results[start:end], request_id, pages.generation, not is_known, arm.name)
        for (start, end), request_id, is_known in zip(
            spans, new_request_ids(len(pages.known)), pages.known.tolist(), strict=True
        )
    ]


def _add_reasons(results: list[Result], whys: Sequence[Sequence[Any]], catalog: Catalog | None) -> None:
    for result, reasons in zip(results, whys, strict=True):
        result.why = [Reason(kind=why["kind"], key=why.get("key"), share=why["share"]) for why in reasons]
    if catalog:
        items = [reason for result in results for reason in result.why or () if reason.kind == "item"]
        for item, title in zip(
            items, catalog.titles(keys_of([item.key or "" for item in items])), strict=True
        ):
            item.title = title


def _as_served(
    requests: Sequence[Request], answers: list[Answer], pages: Answers, scenario: Scenario, arm: int
) -> list[ServedAnswer]:
    now = now_ms()
    return [
        ServedAnswer(
            request_id=answer.request_id,
            scenario=scenario.name,
            user=request.user,
            items=pages.keys[start:end].tobytes(),
            served_at=now,
            expires_at=now + scenario.credit_ms,
            experiment=scenario.experiment if request.user else None,
            arm=arm,
        )
        for request, answer, (start, end) in zip(
            requests, answers, pairwise(pages.starts.tolist()), strict=True
        )
    ]
