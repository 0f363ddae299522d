"""docs/adding.md, carried out on a copy of the package with the algorithm in fixtures/clip_above."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from test_released import RELEASED

from muhlab.files import DATA, PACKAGE, ROOT

TESTS = Path(__file__).parent
LINE = "from muhlab.kernels.clip_above import clip_above as clip_above\n"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("checkout")
    shutil.copytree(PACKAGE, home / "muhlab", ignore=shutil.ignore_patterns("__pycache__"))
    (home / "data").symlink_to(DATA)
    shutil.copytree(TESTS / "fixtures" / "clip_above", home / "muhlab", dirs_exist_ok=True)
    listing = home / "muhlab" / "__init__.py"
    listing.write_text(listing.read_text().replace("# isort: on\n", f"{LINE}# isort: on\n"))
    return home


@pytest.fixture
def python(home, tmp_path):
    """Runs Python on the copy, and returns what it printed."""

    def run(*words):
        # Plugins stay out, since nbval loads slowly.
        environment = os.environ | {"PYTHONPATH": str(home), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run([sys.executable, *words], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_its_benchmark_stores_its_option_beside_older_rows(python, corex):
    shutil.copy(RELEASED / "measurements.csv", "rows.csv")
    python("-m", "muhlab", "bench", "clip_above", "--sizes", "3000", "--limit", "0.25", "--out", "rows.csv")
    reading = f"""from pathlib import Path
from muhlab import lab
from muhlab.lab.measuring import results
old, rows = results.read(Path({str(RELEASED / "measurements.csv")!r})), results.read(Path("rows.csv"))
assert rows[: len(old)] == old and {{row["limit"] for row in old}} == {{""}}
for row in rows[len(old) :]:
    print(row["implementation"], row["limit"], results.problem_of(row).options)
new = lab.load("rows.csv").query("algorithm == 'clip_above'")
assert lab.plot(new).axes and len(lab.table(new)) == 1"""
    assert python("-c", reading) == "".join(f"{name} 0.25 {{'limit': 0.25}}\n" for name in ("auto", "copy"))


def test_it_is_tuned_and_a_call_then_runs_the_winner(python, corex):
    fields = "--field=threads_per_block=128,256", "--field=items_per_thread=4"
    assert "Wrote" in python("-m", "muhlab", "tune", "clip_above", "--sizes", "3000", "--limit", "0.25", *fields)
    calling = """import muhlab, numpy as np
from muhlab.lab.cases import case_of
print(case_of("clip_above")(3000, "float32").policy(None, muhlab.gpu()).threads_per_block)
print(muhlab.clip_above(np.arange(3000, dtype="f4"), limit=1.5, policy="tuned", device=muhlab.gpu())[:3].tolist())"""
    assert python("-c", calling) == "128\n[0.0, 1.0, 1.5]\n"


def test_the_self_test_checks_its_kernel(python, corex):
    checking = """from muhlab.lab.firstrun import selftest
(form,) = (form for form in selftest.NEVER_WAITING if form[0] == "clip_above")
print(*(step["case"] for step in selftest.run_kernel(*form, 70000)), sep="\\n")"""
    cases = python("-c", checking).splitlines()
    assert len(cases) == 5 and cases[-1] == "clip_above of random_bits, float64, 65537 items, limit=1.5"


@pytest.mark.gpu_compiler
def test_the_common_tests_hold_it_to_the_promises(python):
    files = [TESTS / "test_promises.py", TESTS / "test_records.py"]
    options = ["-c", ROOT / "pyproject.toml", "-p", "no:cacheprovider", "-rp", "-k", "clip_above"]
    passed = [line for line in python("-m", "pytest", *options, *files).splitlines() if line.startswith("PASSED")]
    common = {line.partition("(")[0].removeprefix("def ") for line in files[0].read_text().splitlines()}
    for test in (name for name in common if name.startswith("test_")):
        assert any(f"::{test}[" in line for line in passed), test
