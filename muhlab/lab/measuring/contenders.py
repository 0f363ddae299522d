"""Which of our policies are timed side by side, by their names in stored rows."""

from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases.problem import Problem
from muhlab.policy import Policy
from muhlab.runtime.fitting import looks_back


def beside_auto(problem: Problem, device: CudaDevice, multi_pass: bool = True) -> dict[str, Policy]:
    """The default comes first. "multi_pass" is what "auto" runs until a card's look-back is trusted."""
    default, auto = problem.policy(None, device), problem.policy("auto", device)
    found = ({"tuned": default} if default != auto else {}) | {"auto": auto}
    if problem.record.selectors:  # or muh has no policy for it
        found["fitted"] = problem.policy("fitted", device)
    if multi_pass and looks_back(auto):
        found["multi_pass"] = problem.auto(device.profile, waits=False)
    return found
