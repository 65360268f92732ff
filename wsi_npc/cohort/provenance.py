"""Who a model was trained and validated on, as salted hashes that name nobody."""

import secrets
from collections.abc import Iterable
from typing import Literal, NamedTuple

from pydantic import BaseModel

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.names import id_key
from wsi_npc.files import digest

Role = Literal["training", "validation"]


class Specimen(NamedTuple):
    """`fingerprint` recognises a renamed slide. `named` is false for imported patches whose slide is unknown."""

    record: SlideRecord
    fingerprint: str
    named: bool = True


class Provenance(BaseModel):
    salt: str
    training: set[str]
    validation: set[str]
    training_slides: int
    training_patients: int
    patch_split: str | None = None

    def role_of(self, specimen: Specimen) -> Role | None:
        """IDs at two known, different sites are two people; where either site is unknown they count as one."""
        site = specimen.record.site
        hashes = _hashes(self.salt, specimen, [id_key(site), None] if site else [_ANY_SITE])
        return "training" if hashes & self.training else "validation" if hashes & self.validation else None


_ANY_SITE = "\0any"


def _hashes(salt: str, specimen: Specimen, sites: list[str | None]) -> set[str]:
    ids = {"slide": specimen.record.slide_id, "patient": specimen.record.patient_id} if specimen.named else {}
    names = ids | {"data": specimen.fingerprint}
    return {digest(salt, kind, id_key(name), site) for kind, name in names.items() if name for site in sites}


def record_provenance(training: list[Specimen], validation: list[Specimen], patch_split: str | None) -> Provenance:
    salt = secrets.token_hex(16)

    def hashes(specimens: Iterable[Specimen]) -> set[str]:
        sites = ((specimen, specimen.record.site) for specimen in specimens)
        return {h for specimen, site in sites for h in _hashes(salt, specimen, [site and id_key(site), _ANY_SITE])}

    return Provenance(
        salt=salt,
        training=hashes(training),
        validation=hashes(validation),
        training_slides=len(training),
        training_patients=len({specimen.record.patient_id for specimen in training} - {None}),
        patch_split=patch_split,
    )
