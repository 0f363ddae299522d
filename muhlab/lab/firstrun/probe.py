"""A profile from the live card."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from muhlab import files, hardware
from muhlab.devices.base import DeviceError
from muhlab.hardware import Profile
from muhlab.lab.firstrun import probe_checks
from muhlab.lab.measuring import child

# Safest first. With each check: what stands if it finds nothing, or None if no kernel can then run.
CHECKS: tuple[tuple[Callable, dict | None], ...] = (
    (probe_checks.launch_cost, None),
    (probe_checks.warp_width, None),
    (probe_checks.subnormals, {"has_subnormals": False}),
    (probe_checks.bandwidth, {}),
    (probe_checks.shared_memory, None),
    (probe_checks.float64, {"has_float64": False}),
    (probe_checks.ballot, {"has_ballot": False}),
    (probe_checks.sleep, {"has_sleep": False}),
    (probe_checks.publication, {"publication": False}),
)
FIGURES = {figure.name for figure in fields(Profile)} - {"launch_us"}  # that one is listed with the other timings


@dataclass
class Findings:
    """What the checks so far have shown. `stopped`: it is pointless or unsafe to run anything more."""

    profile: Profile
    description: str
    driver: str
    lookback_pass_file: Path
    log: list[dict[str, str]] = field(default_factory=list)
    stopped: bool = False

    def note(self, check: str, result: str, error: str = "") -> None:
        self.log.append({"check": check, "result": result, "error": error})
        print(f"  {check:<26} {result}", flush=True)
        if error:
            print("".join(f"      {line}\n" for line in error.splitlines()[:40]), end="", flush=True)


def probe(seconds: int) -> Findings:
    """Prints each result as it comes. A probe that runs to its end becomes this card's profile from then on."""
    opened = child.run(probe_checks.attributes, seconds)
    if opened.error:
        raise DeviceError(opened.error)
    card = opened.found[0]
    sources = {name: "not probed: assumed for this vendor" for name in FIGURES if name.startswith("has_")}
    sources = dict.fromkeys(sorted(FIGURES - {"name", "probed", "sources"}), "device attributes") | sources
    hw = replace(Profile(**card["profile"]), sources=sources)
    findings = Findings(hw, card["description"], card["driver"], Path(card["lookback_pass_file"]))
    print(f"Probing {findings.description}, {findings.driver}", flush=True)

    for check, fallback in CHECKS:
        outcome, name = child.run(check, seconds), check.__name__.replace("_", " ")
        found = {key: value for step in [fallback or {}, *outcome.found] for key, value in step.items()}
        findings.note(name, ", ".join(f"{key} = {value}" for key, value in found.items()) or "FAILED", outcome.error)
        hw = replace(
            hw,
            **{key: value for key, value in found.items() if key in FIGURES},
            probed=hw.probed | {key: value for key, value in found.items() if key not in FIGURES},
            sources=hw.sources | {key: f"probed: {name}" for key in found if key in FIGURES},
        )
        findings.profile = hw
        if outcome.hung or (not found and fallback is None):
            findings.stopped = True
            return findings

    if copies := [speed for key, speed in hw.probed.items() if key.startswith("copy_")]:
        sources = hw.sources | {"bandwidth_gb_s": "probed: the fastest copy"}
        hw = replace(hw, bandwidth_gb_s=max(1, round(max(copies))), sources=sources)
    if launch_us := hw.probed["launch_us"]:
        hw = replace(hw, launch_us=launch_us, sources=hw.sources | {"launch_us": "probed: launch cost"})
    findings.profile = hw
    files.write_text(Path(card["probe_file"]), hardware.as_toml(findings.profile))
    return findings
