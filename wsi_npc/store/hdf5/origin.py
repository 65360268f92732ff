"""What a file that we export says of itself, beside what the other tools read."""

from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from wsi_npc.settings import Layout, Scale

if TYPE_CHECKING:
    import h5py

ORIGIN = "wsi_npc"


class Origin(BaseModel):
    """It holds no path and no patient. `content` is the digest of the arrays as they were written."""

    format_version: int = 1
    layout: Layout
    encoder: str
    encoder_identity: str
    precision: str
    patch_size: int
    mpp: float | None
    objective: float | None
    source_mpp: float | None
    extent: int
    stride: int
    fingerprint: str
    synthetic: bool
    content: str

    @property
    def scale(self) -> Scale:
        return Scale(self.patch_size, self.mpp, self.objective)

    @classmethod
    def of(cls, file: "h5py.File") -> "Origin | None":
        """None for another tool's file."""
        try:
            return cls.model_validate_json(str(file.attrs.get(ORIGIN)))
        except ValidationError:
            return None
