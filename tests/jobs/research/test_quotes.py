import pytest

from onward.jobs.research.quotes import is_quoted

TEXT = """The pump was re-
placed in 1994 — at a cost of 1,250 dollars. It is **not** “fit for use”, said the
ofﬁce.  It is unsafe to run above 3.5 bar. 数据库连接
失败，错误代码是E1234。"""


@pytest.mark.parametrize(
    "quote",
    [
        "The pump was replaced in 1994 - at a cost of 1,250 dollars.",
        '"it is not "fit for use", said the office"',
        "数据库连接失败",
        "unsafe to run above 3.5 bar",
    ],
)
def test_typography_and_line_breaks_do_not_matter(quote):
    assert is_quoted(quote, TEXT)


@pytest.mark.parametrize(
    "quote",
    [
        "It is fit for use",
        "It is ... fit for use",
        "safe to run above 3.5 bar",
        "unsafe to run above 3",
        "250 dollars. It is",
        "replaced in 1995",
        "replaced in 199",
        " . ",
    ],
)
def test_a_changed_or_cut_word_does(quote):
    assert not is_quoted(quote, TEXT)
