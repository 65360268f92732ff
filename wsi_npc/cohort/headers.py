"""The headers under which people keep a manifest's fields, in English, Malay and Chinese."""


def _numbered(*nouns: str) -> tuple[str, ...]:
    """Slide gives Slide ID, Slide, Slide No. and so on. Punctuation is ignored, so Slide # is among them."""
    return tuple(f"{noun} {word}" for noun in nouns for word in ("id", "", "no", "number", "num", "nr", "code"))


def _in_malay(*nouns: str) -> tuple[str, ...]:
    return tuple(f"{word} {noun}" for noun in nouns for word in ("id", "no", "nombor", "kod", ""))


def _in_chinese(*nouns: str) -> tuple[str, ...]:
    return tuple(f"{noun}{word}" for noun in nouns for word in ("编号", "編號", "号", "號", "号码", "id", ""))


# A laboratory's number for a specimen. It stands for the slide, or for the patient, where nothing better does.
_ACCESSION_NUMBERS = (
    *_numbered("accession"),
    *(
        f"{noun} {word}"
        for noun in ("lab", "hpe", "pathology", "specimen", "biopsy")
        for word in ("no", "number", "id")
    ),
    *("no makmal", "nombor makmal", "no aksesi", "nombor aksesi", "no spesimen", "no hpe"),
    *("病理号", "病理编号", "病理號", "病理編號", "标本号", "标本编号"),
)

# In order of preference: one patient can have several cases, so `patient` comes before `case`.
HEADERS = {
    "slide": (
        *("slide_id", "slide", "slide_name", "filename", "file", "slide_path", "path", "image_id", "image", "wsi"),
        *("slide_file", "slide_filename", "file_path", "image_name", "nama fail", "fail", "文件名", "文件名称", "檔名"),
        *_numbered("slide", "wsi", "scan"),
        *_in_malay("slaid"),
        *_in_chinese("切片", "玻片"),
        *("切片名称", "nama slaid"),
        *_ACCESSION_NUMBERS,
    ),
    "patient": (
        *_numbered("patient", "subject", "participant", "mrn", "medical record"),
        *("pid", "pt id", "pt no", "no mrn", "hospital no", "hospital number"),
        *_in_malay("pesakit", "rekod perubatan", "pendaftaran"),
        *_in_chinese("患者", "病人"),
        *("病案号", "病历号", "病歷號", "病歷號碼", "住院号", "门诊号"),
        *_numbered("case"),
        *_in_malay("kes"),
        *_in_chinese("病例"),
        *_ACCESSION_NUMBERS,
    ),
    "label": (
        *("label", "diagnosis", "slide_label", "class", "subtype", "final diagnosis", "pathological diagnosis"),
        *("pathology diagnosis", "histological diagnosis", "histopathological diagnosis", "hpe diagnosis"),
        *("final dx", "dx", "diagnosis akhir", "diagnosis muktamad", "diagnosa", "diagnosa akhir"),
        *("最终诊断", "病理诊断", "诊断", "诊断结果", "最終診斷", "病理診斷", "診斷", "标签", "类别"),
    ),
    "site": (
        *("site", "site_id", "hospital", "centre", "center", "institution", "hospital name", "nama hospital"),
        *("pusat", "institusi", "医院", "医院名称", "中心", "送检医院", "送检单位", "醫院"),
    ),
    "mpp": ("mpp", "slide_mpp", "µm/px", "um/px", "microns_per_pixel", "mpp (µm/px)", "mpp (um/px)"),
}
