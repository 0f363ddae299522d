"""Which of our policies are timed side by side, by their names in stored rows."""

from muhlab.devices.cuda import CudaDevice
from muhlab.lab.cases.problem import Problem
from muhlab.policy import Policy
from muhlab.runtime import tunings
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


def tuned_or_fitted(problem: Problem, device: CudaDevice) -> Policy:
    """What a call would run if there were no "auto". So a tuning counts even if it does not beat "auto"."""
    types = tuple(problem.dtypes)
    covered = device.gpu_index is not None and tunings.policy_for(device, problem.record, types, problem.shape, True)
    return problem.policy("tuned" if covered else "fitted", device)
