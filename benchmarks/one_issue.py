"""One SWE-bench issue through the command line, from its text to an applied patch, with a scripted model.

The script knows the answer, so this shows only that the parts fit on a real repository. DATA and CLONES are as for
benchmarks.code_search.

python -m benchmarks.one_issue DATA CLONES
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.checkouts import switch
from onward.testing import call
from tests.projects import as_flags, cli, commit, git, write
from tests.provider import Provider

ISSUE = "sympy__sympy-18199"
FILE = "sympy/ntheory/residue_ntheory.py"
SHOW = "from sympy.ntheory import nthroot_mod; print(nthroot_mod(37 * 37, 12, 37, True))"
TEST = (
    "from sympy.ntheory import nthroot_mod\n\n\ndef test_zero():\n    assert nthroot_mod(37**2, 12, 37, True) == [0]\n"
)
ANCHOR = "    if not is_nthpow_residue(a, n, p):\n        return None\n"
MENDED = f"    if isprime(p) and a % p == 0:\n        return [0] if all_roots else 0\n{ANCHOR}"

if __name__ == "__main__":
    rows = map(json.loads, Path(sys.argv[1]).read_text().splitlines())
    row = next(each for each in rows if each["instance_id"] == ISSUE)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ONWARD_HOME"], repo = f"{folder}/home", Path(folder, "sympy")
        files = switch(Path(sys.argv[2], row["repo"]), repo, {}, row["base_commit"])
        commit(write(repo, {"sympy/ntheory/tests/test_zero_root.py": TEST}))
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--target", f"{folder}/lib", "mpmath<1.4"], check=True
        )
        python = f"PYTHONPATH={folder}/lib {sys.executable} -W ignore"
        check = f"{python} bin/test --no-colors test_zero_root test_residue"
        provider = Provider(
            [
                call("find_code", question="nthroot_mod"),
                call("run", command=f"{python} -c '{SHOW}'"),
                call("edit", edits=[{"path": "sympy/ntheory/tests/test_zero_root.py", "content": ""}]),
                call("edit", edits=[{"path": FILE, "old": ANCHOR, "new": MENDED}]),
                call("submit", summary="Give zero as the root of a multiple of the prime"),
            ]
        )
        started, flags = time.monotonic(), as_flags(provider.flags("anthropic"))
        done = cli("fix", row["problem_statement"], "--check", check, "--readable", f"{folder}/lib", *flags, cwd=repo)
        print(done.stderr, done.stdout, f"{len(files):,} files, {time.monotonic() - started:.0f} s", sep="")
        print("The first prompt shows the faulty function:", "def nthroot_mod" in json.dumps(provider.requests[0]))
        print("Largest prompt:", max(provider.counts), "tokens. Broken provider rules:", provider.violations)
        print(cli("apply", cwd=repo).stdout, git(repo, "diff", "--stat"), sep="")
        print("The check exits with", subprocess.run(check, shell=True, cwd=repo, capture_output=True).returncode)
        provider.close()
