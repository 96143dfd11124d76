"""AMD's cards, through the kernel's own files."""

from pathlib import Path

from hpcnode.compute.hardware.gpu_drivers import Detection, LocalCard, Reading

_MAJOR = 226  # of /dev/dri/renderDN


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _number(path: Path) -> int | None:
    text = _text(path)
    return int(text) if text.isdecimal() else None


def detect(root: Path) -> Detection | None:
    """In ROCm's order."""
    cards: list[LocalCard] = []
    nodes = root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*")
    for node in sorted(nodes, key=lambda node: int(node.name)):
        if not _number(node / "gpu_id"):  # which a processor has not
            continue
        pairs = (line.partition(" ") for line in _text(node / "properties").splitlines())
        properties = {key: int(value) for key, _, value in pairs if value.isdecimal()}
        minor, serial = properties.get("drm_render_minor"), properties.get("unique_id")
        device, index = root / f"sys/class/drm/renderD{minor}/device", str(len(cards))
        uuid = f"GPU-{serial:016x}" if serial else ""
        # The partitions of one card may have one serial number.
        name = uuid if uuid and all(uuid != card.id for card in cards) else index
        cards.append(
            LocalCard(
                id=name,
                name=name,
                model=_text(device / "product_name") or _text(node / "name"),
                memory=_number(device / "mem_info_vram_total") or 0,
                index=index,
                source=str(device) if minor else "",
                # Behind a fence, ROCm would number the cards anew.
                devices=((_MAJOR, minor),) if minor and name == uuid else (),
            )
        )
    return Detection("amd", cards) if cards else None


def read(card: LocalCard) -> Reading:
    device = Path(card.source)
    if not device.exists():
        return Reading(fault="The driver no longer lists it.")
    percent = _number(device / "gpu_busy_percent")
    busy = None if percent is None else percent / 100
    return Reading(busy=busy, memory=_number(device / "mem_info_vram_used"))
