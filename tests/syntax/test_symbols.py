import pytest

from onward.syntax.symbols import symbols


@pytest.mark.parametrize(
    ("path", "before", "name", "definition", "after"),
    [
        ("a.py", "s = 'é\f'\nclass A:\n    ", "A.f", "@cache\n    def f(self):\n        def inner(): ...", "\n"),
        ("a.js", "let x; ", "f", "export const f = (a) => a;", " let y;"),
        ("a.ts", "class A { ", "A.f", "f(a: number): void {}", " }"),
        ("a.tsx", "", "View", "function View() { return <b/>; }", ""),
        ("a.go", "package a\n", "List.Len", "func (l *List[T]) Len() int { return 0 }", "\n"),
        ("a.rs", "impl<T> Show for Grid<T> { ", "Grid.show", "fn show(&self) {}", " }"),
        ("A.java", "class A { ", "A.f", "@Override public int f() { return 1; }", " }"),
        ("a.c", "struct p x;\n", "f", "static char *f(int a) { return 0; }", "\n"),
        ("a.cpp", "namespace n { ", "n.A.f", "template <class T> T &A::f() { return t; }", " }"),
    ],
)
def test_a_function_is_found_whole_under_its_full_name(path, before, name, definition, after):
    text = before + definition + after
    (found,) = [each for each in symbols(path, text) if each.is_function]
    assert (found.name, text[slice(*found.span)], found.start) == (name, definition, before.count("\n") + 1)


def test_an_unknown_language_has_none():
    assert symbols("notes.txt", "def f(): ...") == ()
