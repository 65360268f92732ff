"""The worklist of a results folder: every slide of every run, and those that its patients still wait for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from wsi_npc.cohort.diagnoses import DiagnosisMap, MappedDiagnosis
from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.names import id_key, patient_key
from wsi_npc.evaluation.cases import Case, CaseStatus, by_patient
from wsi_npc.evaluation.diagnostic import Accuracy, accuracy_of
from wsi_npc.results.folder import Results
from wsi_npc.results.roster import Roster
from wsi_npc.results.schema import FailedSlide, Maker, Summary
from wsi_npc.schema import Stamp

_DAMAGED = "Its saved result is damaged or empty, as after a power cut. Classify it again."
_UNFINISHED = "Not classified yet. Run the same command again."
_NOT_GIVEN = "In the manifest, but not classified yet."


@dataclass(frozen=True)
class Row:
    """A slide that failed or is waiting has no `summary`."""

    case: Case
    reason: str
    summary: Summary | None = None
    maker: Maker | None = None


class Group(Accuracy):
    """The figures of the calls that one model and one set of settings made."""

    made_by: str
    maker: Maker
    count: int
    limits: list[str]
    diagnoses: list[MappedDiagnosis]
    not_scored: str | None


class Cohort(Accuracy):
    """cohort.json. `slides` and `patients` are those of the only group, and None where there are several."""

    left_out: int
    not_in_results: int
    groups: list[Group]
    made: Stamp


class Worklist:
    def __init__(self, results: Results) -> None:
        self._roster = Roster.of(results)
        found = {id_key(row.case.slide_id): row for row in self._found(results)}
        waiting = list(self._waiting(found))
        self.not_in_results = len(
            self._roster.listed.keys() - found.keys() - {id_key(r.case.slide_id) for r in waiting}
        )
        rows = [*found.values(), *waiting]
        self._groups: dict[str, list[Row]] = {}
        for row in rows:
            if row.maker and row.case.positive:
                self._groups.setdefault(row.maker.key, []).append(row)
        self.rows = sorted(map(self._with_truth, rows), key=lambda row: row.case.suspicion)

    def _case(self, record: SlideRecord, status: CaseStatus | None) -> Case:
        """The roster knows better than a result who a slide belongs to."""
        listed = self._roster.records.get(id_key(record.slide_id), record)
        return Case(record.slide_id, listed.patient_id, status, site=listed.site, diagnosis=listed.label)

    def _found(self, results: Results) -> Iterator[Row]:
        """A failure comes after, and so replaces, an earlier result."""
        for slide_id in results.slide_ids():
            summary = results.summary(slide_id)
            if summary is None:
                yield Row(self._case(SlideRecord(slide_id), "failed"), _DAMAGED)
            else:
                case = replace(self._case(summary.record, summary.status), slide_id=slide_id, score=summary.score)
                yield Row(_made_by(case, summary, summary.maker), summary.reason, summary, summary.maker)
        for path, failed in results.failures().items():
            if failed is None:
                names = (name for name in self._roster.asked_for if results.failure_path(name) == path)
                yield Row(self._case(SlideRecord(next(names, f"unknown ({path.name})")), "failed"), _DAMAGED)
            else:
                case = _made_by(self._case(failed.record, "failed"), failed, failed.maker)
                yield Row(case, failed.reason, maker=failed.maker)

    def _waiting(self, found: dict[str, Row]) -> Iterator[Row]:
        unfinished = {id_key(name): name for name in self._roster.asked_for if id_key(name) not in found}
        cases = [self._case(SlideRecord(name), "waiting") for name in unfinished.values()]
        yield from (Row(case, _UNFINISHED) for case in cases)
        patients = {case.patient for case in (*cases, *(row.case for row in found.values()))}
        for key, record in self._roster.listed.items():
            is_missing = key not in found and key not in unfinished
            if is_missing and record.patient_id and patient_key(record.patient_id) in patients:
                yield Row(self._case(record, "waiting"), _NOT_GIVEN)

    @cached_property
    def _maps(self) -> dict[str, DiagnosisMap]:
        """Each group's diagnoses, with those of the slides that have no group."""
        maps = {}
        everyone = [record.label for record in self._roster.records.values()]
        for key, rows in self._groups.items():
            classes = list({name for row in rows if row.summary for name in row.summary.classes})
            diagnoses = [*everyone, *(row.case.diagnosis for row in rows)]
            maps[key] = self._roster.diagnoses.mapping(diagnoses, str(rows[0].case.positive), classes)
        return maps

    def _with_truth(self, row: Row) -> Row:
        """A slide that no run has made counts with the only group, if there is just one."""
        case = row.case
        if row.maker is None and len(self._maps) == 1:
            ((key, mapping),) = self._maps.items()
            case = replace(case, method=key, positive=mapping.positive)
        if case.method not in self._maps:
            return replace(row, case=case)
        return replace(row, case=replace(case, diseased=self._maps[case.method].diseased(case.diagnosis)))

    @cached_property
    def patients(self) -> list[Case]:
        return by_patient(row.case for row in self.rows)

    @cached_property
    def cohort(self) -> Cohort:
        groups = [self._group(key) for key in sorted(self._groups)]
        only = groups[0] if len(groups) == 1 else Accuracy()
        return Cohort(
            slides=only.slides,
            patients=only.patients,
            left_out=sum(bool(row.case.seen_by_model) for row in self.rows),
            not_in_results=self.not_in_results,
            groups=groups,
            made=Stamp.today(),
        )

    def _group(self, key: str) -> Group:
        made = self._groups[key]
        assert made[0].maker is not None
        slides = [row.case for row in self.rows if row.case.method == key]
        classes = list({name for row in made if row.summary for name in row.summary.classes})
        scored = (case.diagnosis for case in slides if case.status != "waiting" and not case.seen_by_model)
        mapping = self._roster.diagnoses.mapping(scored, self._maps[key].positive, classes)
        patients = [patient for patient in self.patients if patient.method == key]
        accuracy = Accuracy() if mapping.question() else accuracy_of(slides, patients)
        return Group(
            slides=accuracy.slides,
            patients=accuracy.patients,
            made_by=key,
            maker=made[0].maker,
            count=len(made),
            limits=sorted({row.summary.limits.note for row in made if row.summary and row.summary.limits}),
            diagnoses=list(mapping.rows.values()),
            not_scored=mapping.question(),
        )


def _made_by(case: Case, source: Summary | FailedSlide, maker: Maker | None) -> Case:
    positive, method = (maker.settings.positive, maker.key) if maker else (None, None)
    return replace(case, positive=positive, method=method, seen_by_model=source.seen_by_model)
