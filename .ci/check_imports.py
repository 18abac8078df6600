"""Checks that no two source files import each other, and that local-agent obeys ALLOWED_IMPORTS.

Run from the repository root. Prints one line per violation, and exits with status 1 if there is
any. An import through a re-export counts as an import of the file that defines the item.
Test modules, `main.rs` and paths inside macro invocations are not checked.
"""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

# A Rust path as a tuple of segments. A module's path is relative to the crate root.
RustPath = tuple[str, ...]
# Maps (importing file, imported file) to the imported names.
ImportGraph = dict[tuple[Path, Path], set[str]]

PARSER = Parser(Language(tree_sitter_rust.language()))
AGENT_SOURCE = Path("crates/local-agent/src")
# Maps each low-level module to the top-level modules that it may import.
ALLOWED_IMPORTS = {
    "crypto": {"error"},
    "storage": {"crypto", "error"},
    "client": {"crypto", "error", "progress"},
}
# Names that `client` must not import from `crypto`, because `client` handles only ciphertext. A
# glob import would include `Key`.
FORBIDDEN_CLIENT_NAMES = {"Key", "*"}
MAX_REEXPORT_DEPTH = 9


def split_path(node: Node | None) -> RustPath:
    return tuple("".join(node.text.decode().split()).split("::")) if node and node.text else ()


def expand_use_tree(node: Node, prefix: RustPath = ()) -> Iterator[tuple[RustPath, str]]:
    """Yields (path, bound name) for each import in the `use` tree `node`."""
    if node.type in ("scoped_use_list", "use_list"):
        prefix += split_path(node.child_by_field_name("path"))
        for child in (node.child_by_field_name("list") or node).named_children:
            if not child.is_extra:
                yield from expand_use_tree(child, prefix)
        return
    alias = split_path(node.child_by_field_name("alias"))
    path = prefix + split_path(node.child_by_field_name("path") if alias else node)
    path = path[:-1] if path[-1] == "self" else path
    yield path, (alias or path)[-1]


def find_paths(node: Node, module: RustPath) -> Iterator[tuple[RustPath, RustPath, str | None]]:
    """Yields (enclosing module, path, name bound by `use` or None) for each path below `node`."""
    if node.type == "use_declaration" and (tree := node.child_by_field_name("argument")):
        yield from ((module, path, name) for path, name in expand_use_tree(tree))
    elif node.type in ("scoped_identifier", "scoped_type_identifier"):
        yield module, split_path(node), None
    else:
        if node.type == "mod_item":
            module += split_path(node.child_by_field_name("name"))
        if "tests" not in module:
            for child in node.children:
                yield from find_paths(child, module)


class CrateIndex:
    """An index of one crate's source files, crate-internal references and `use` bindings."""

    def __init__(self, source_directory: Path) -> None:
        self.files: dict[RustPath, Path] = {}
        for file in source_directory.rglob("*.rs"):
            module = file.relative_to(source_directory).with_suffix("").parts
            if module != ("main",) and "tests" not in module:
                self.files[module[:-1] if module[-1] in ("mod", "lib") else module] = file

        self.references: list[tuple[Path, RustPath]] = []
        self.bindings: dict[RustPath, RustPath] = {}
        for module, file in self.files.items():
            for scope, path, name in find_paths(PARSER.parse(file.read_bytes()).root_node, module):
                if (absolute_path := self.resolve_path(scope, path)) is not None:
                    self.references.append((file, absolute_path))
                    if name:
                        self.bindings[(*module, name)] = absolute_path

    def resolve_path(self, scope: RustPath, path: RustPath) -> RustPath | None:
        """Resolves `path`, which appears in the module `scope`, against the crate root.

        Returns None unless `path` starts with `crate`, `self`, `super` or a child module.
        """
        if path[0] == "crate":
            return path[1:]
        if path[0] == "self":
            return scope + path[1:]
        if parent_count := path.count("super"):
            return scope[:-parent_count] + path[parent_count:]
        return scope + path if scope + path[:1] in self.files else None

    def find_definition(self, path: RustPath, depth: int = 0) -> tuple[Path, str]:
        """Returns the defining file and the name of the item at `path`, following re-exports."""
        length = max(length for length in range(len(path) + 1) if path[:length] in self.files)
        if (
            length < len(path)
            and path[: length + 1] in self.bindings
            and depth < MAX_REEXPORT_DEPTH
        ):
            target = self.bindings[path[: length + 1]] + path[length + 1 :]
            return self.find_definition(target, depth + 1)
        return self.files[path[:length]], "".join(path[length : length + 1])


def build_import_graph() -> ImportGraph:
    graph: ImportGraph = defaultdict(set)
    for source_directory in [*Path().glob("crates/*/src"), Path("python/src")]:
        crate = CrateIndex(source_directory)
        for file, path in crate.references:
            imported_file, name = crate.find_definition(path)
            graph[file, imported_file].add(name)
    for file in Path("python/sparseveil").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == 1:
                for alias in node.names:
                    graph[file, file.with_stem(node.module or alias.name)].add(alias.name)
    return graph


def get_layer(file: Path) -> str:
    return file.relative_to(AGENT_SOURCE).parts[0].removesuffix(".rs")


def find_violations(graph: ImportGraph) -> Iterator[str]:
    for (file, imported_file), names in sorted(graph.items()):
        description = f"{file} imports {sorted(names)} from {imported_file}"
        if file < imported_file and (reverse_names := graph.get((imported_file, file))):
            yield f"{description}, which imports {sorted(reverse_names)} from it"
        if file.is_relative_to(AGENT_SOURCE) and (layer := get_layer(file)) in ALLOWED_IMPORTS:
            imported_layer = get_layer(imported_file)
            if imported_layer not in {layer, *ALLOWED_IMPORTS[layer]}:
                yield f"{description}: {layer} may import only {sorted(ALLOWED_IMPORTS[layer])}"
            elif (layer, imported_layer) == ("client", "crypto") and names & FORBIDDEN_CLIENT_NAMES:
                yield f"{description}: client must not have access to the key"


if __name__ == "__main__":
    sys.exit("\n".join(find_violations(build_import_graph())) or None)
