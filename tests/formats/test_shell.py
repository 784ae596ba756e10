import subprocess

from hypothesis import given
from hypothesis import strategies as st

from onward.formats.shell import substitute

PLACES = ["@", "'@'", '"@"', '"$(printf %s @)"', "\"$(printf %s '@')\"", '"$( (printf %s "@") )"']
BEFORE = ["", r"\'", "'\\'", '"\'"', "'\"'", r'"\""', '"("', "$((1 + 1))"]


@given(st.text(" '\"\\$`(){}*;&#a", min_size=1, max_size=8), st.sampled_from(BEFORE))
def test_text_stays_text_at_any_place_in_a_command(text, before):
    command = substitute(f": {before}; printf '%s\\n' {' '.join(PLACES)}", "@", lambda _: text)
    assert subprocess.check_output(["bash", "-c", command], text=True).split("\n")[:-1] == [text] * len(PLACES)
