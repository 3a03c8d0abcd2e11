"""Fails on a public name without a doc comment, and on a public function whose return type is `auto`.

A name is public unless it is private, protected or in a `detail` namespace. What a public class inherits from a
`detail` class is public too. These need no comment of their own: destructors, defaulted and deleted functions,
overrides, and an overload that directly follows a documented one of the same name.

With arguments, it lists the findings in files whose paths contain one of them.
"""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]


def text_of(element):
    return "" if element is None else "".join(element.itertext()).strip()


def is_documented(element):
    return bool(text_of(element.find("briefdescription")) or text_of(element.find("detaileddescription")))


def place_of(element):
    location = element.find("location")
    return location.get("declfile", location.get("file")), int(location.get("declline", location.get("line")))


def is_exempt(member):
    name, arguments = text_of(member.find("name")), text_of(member.find("argsstring"))
    if member.get("kind") == "friend" and not arguments:  # a friend class
        return True
    return name.startswith("~") or re.search(r"(= ?default|= ?delete|\boverride|\bfinal)$", arguments)


def hides_return_type(member):
    return (
        member.get("kind") in ("function", "friend")
        and re.search(r"\bauto\b", text_of(member.find("type")))
        and "->" not in text_of(member.find("argsstring"))
    )


def read_compounds(sources):
    with tempfile.TemporaryDirectory() as folder:
        settings = (ROOT / "docs/Doxyfile").read_text() + f'INPUT = "{sources}"\nOUTPUT_DIRECTORY = "{folder}"\n'
        subprocess.run(["doxygen", "-"], input=settings, text=True, cwd=ROOT, check=True)
        files = [
            file for kind in ("namespace", "class", "struct", "concept") for file in Path(folder).glob(f"xml/{kind}*")
        ]
        compounds = [ElementTree.parse(file).find("compounddef") for file in files]
    return {compound.get("id"): compound for compound in compounds}


def public_compounds(compounds):
    def is_public(compound):
        scopes = text_of(compound.find("compoundname")).partition("<")[0].split("::")
        return scopes[0] == "gradwell" and "detail" not in scopes and compound.get("prot", "public") == "public"

    hidden = {
        inner.get("refid")
        for compound in compounds.values()
        for inner in compound.iter("innerclass")
        if inner.get("prot") != "public"
    }
    found = {key for key, compound in compounds.items() if is_public(compound) and key not in hidden}
    waiting = list(found)
    while waiting:
        for base in compounds[waiting.pop()].iter("basecompoundref"):
            key = base.get("refid")
            if base.get("prot") == "public" and key in compounds and key not in found:
                found.add(key)
                waiting.append(key)
    return [compounds[key] for key in found]


def findings_in(compound):
    scope = text_of(compound.find("compoundname"))
    if compound.get("kind") != "namespace" and not is_documented(compound):
        yield place_of(compound), f"{scope} has no doc comment"
    documented_before = None
    for member in sorted(compound.iter("memberdef"), key=place_of):
        name = text_of(member.find("name"))
        if member.get("prot") != "public" or is_exempt(member):
            continue
        if is_documented(member):
            documented_before = name
        elif name != documented_before:
            documented_before = None
            yield place_of(member), f"{scope}::{name} has no doc comment"
        if hides_return_type(member):
            yield place_of(member), f"{scope}::{name} does not name its return type"
        for value in member.iter("enumvalue"):
            if not is_documented(value) and f"`{text_of(value.find('name'))}`" not in quoted(member):
                yield place_of(member), f"{scope}::{name}::{text_of(value.find('name'))} has no doc comment"


def quoted(member):
    return "".join(f"`{text_of(word)}`" for word in member.iter("computeroutput"))


def findings(sources):
    found = sorted({each for compound in public_compounds(read_compounds(sources)) for each in findings_in(compound)})
    return [f"{file}:{line}: {message}" for (file, line), message in found]


class DocComments(unittest.TestCase):
    def test_every_public_name_has_one(self):
        self.assertEqual("\n".join(findings("include/gradwell")), "")

    def test_finds_each_kind_of_gap(self):
        source = """
            namespace gradwell {
            namespace detail {
            void internal();
            /// A base.
            struct Base { int inherited; };
            }
            /// Fine.
            void fine(int);
            void fine(double);
            void bare();
            void fine(char);
            /// Deduced.
            auto deduced() { return 1; }
            /// Options.
            struct Options : detail::Base { int option; private: int own; };
            class Layer {};
            /// Has `named`.
            enum class Mode { named, unnamed };
            }"""
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "sample.hpp").write_text(source)
            names = [re.search(r"gradwell::(\S+)", each)[1] for each in findings(folder)]
        expected = ["detail::Base::inherited", "bare", "fine", "deduced", "Options::option", "Layer", "Mode::unnamed"]
        self.assertEqual(names, expected)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        unittest.main()
    print(*(each for each in findings("include/gradwell") if any(part in each for part in sys.argv[1:])), sep="\n")
