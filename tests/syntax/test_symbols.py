import pytest

from onward.syntax.symbols import definitions, symbols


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


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        (
            "a.c",
            '#define N 8\n#define MAX(a) a\nint count = 0, other;\nconst char *names[] = {\n"a"};\n'
            "char *proto(int a);\nextern int far;\nint (*hook)(int);\ntypedef struct { int x; } point;\n"
            "enum hue { RED };\n",
            "N:1 MAX:2 count:3 other:3 names:4-5 hook:8 point:9 hue:10 hue.RED:10",
        ),
        ("a.cpp", "using V = int;\nnamespace n { int z; }\nA::~A() { int local; }", "V:1 n:2 n.z:2 A.~A:3"),
        (
            "a.js",
            "exports.parse = function () { var local; };\nRouter.prototype.handle = () => {\n};\n"
            "class A { f = () => 1; }\nconst { x } = y;\nexport const K = { go: () => 1 };\nit(() => { let q; });",
            "parse:1 Router.handle:2-3 A:4 A.f:4 K:6 go:6",
        ),
        ("a.ts", "type T = string;\ninterface I { m(): void }\nclass A { f = () => 1 }", "T:1 I:2 I.m:2 A:3 A.f:3"),
        (
            "a.rs",
            "macro_rules! m { () => {} }\npub(crate) const K: u8 = 1;\ntrait T { fn a(&self); }",
            "m:1 K:2 T:3 T.a:3",
        ),
        ("a.go", "package a\nconst (\nA = 1\nB, C = 2, 3\n)\nvar f = func() { var x = 1 }\n", "A:3 B:4 C:4 f:6"),
        ("A.java", "class A {\nstatic int K = 1, L;\nenum E { X }\n}", "A:1-4 A.K:2 A.L:2 A.E:3 A.E.X:3"),
        ("a.py", "W = {\n1: 2}\nx.y = 1\nclass K:\n    z: int = 1\n", "W:1-2 K:4-5 K.z:5"),
    ],
    ids=lambda each: each if len(each) < 7 else "",
)
def test_constants_types_and_bound_functions_are_definitions_but_locals_and_prototypes_are_not(path, text, expected):
    found = definitions(path, text)
    assert [
        f"{each.name}:{each.start}" + f"-{each.end}" * (each.end > each.start) for each in found
    ] == expected.split()
