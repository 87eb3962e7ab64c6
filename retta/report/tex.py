"""Any text as LaTeX that pdflatex takes with no package, and with any font encoding."""

import re
import unicodedata
import warnings
from functools import cache

_SPECIAL = {character: f"\\{character}" for character in "&%$#_{}"}
_SPECIAL |= {"[": "{[}", "*": "{*}", "′": "$'$", "−": "$-$"}
_SPECIAL |= {"–": "--", "—": "---", "‘": "`", "’": "'", "“": "``", "”": "''", "⁄": "/", "‐": "-"}
_SPECIAL |= {"\xa0": "~", "¡": "!`", "¿": "?`"}
_LETTERS = "ßss æae ÆAE œoe ŒOE øo ØO łl ŁL ıi £pounds ©copyright ®textregistered"
_LETTERS += r" \textbackslash ~textasciitilde ^textasciicircum <textless >textgreater |textbar"
_MARKS = "†dagger ‡ddagger §S ¶P °circ ◊diamond"
_MATH = (
    "±pm ∓mp ×times ÷div ·cdot •bullet ∘circ ★star ∗ast ≤leq ≥geq ≠neq ≈approx ∼sim ≡equiv ≪ll ≫gg "
    "∝propto ∞infty ∇nabla ∂partial ∑Sigma ∏Pi ∆Delta ∈in ∉notin ⊂subset ⊆subseteq ∪cup ∩cap "
    "∅emptyset ∀forall ∃exists ¬neg ∧wedge ∨vee ⊕oplus ⊗otimes ⊙odot ⊤top ⊥bot ‖Vert ⟨langle "
    "⟩rangle →rightarrow ←leftarrow ↔leftrightarrow ↑uparrow ↓downarrow ⇒Rightarrow ℓell ✗times "
    "αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu "
    "νnu ξxi πpi ρrho ςvarsigma σsigma τtau υupsilon φvarphi ϕphi χchi ψpsi ωomega ΓGamma ΔDelta "
    "√surd ✓surd ∥parallel ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΥUpsilon ΦPhi ΨPsi ΩOmega"
)
_SPECIAL |= {word[0]: f"\\{word[1:]}{{}}" for word in _LETTERS.split()}
_SPECIAL |= {word[0]: f"\\ensuremath{{\\{word[1:]}}}" for word in _MATH.split()}
_SPECIAL |= {word[0]: f"$^\\{word[1:]}$" for word in _MARKS.split()}
_SPECIAL |= dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))  # which LaTeX lacks
_COMBINING = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327"
_ACCENTS = dict(zip(_COMBINING, "`'^~=u.\"rHvdc", strict=True))
_MATH_ACCENTS = {"\u0301": "acute", "\u0302": "hat", "\u0303": "tilde", "\u0304": "bar"}
_MATH_ACCENTS |= {"\u0305": "bar", "\u0307": "dot", "\u0308": "ddot", "\u20d7": "vec"}
_LETTER = re.compile(".[\u0300-\u036f\u20d7]?", re.DOTALL)  # with its accent
_RAISED = {"<super>": "textsuperscript", "<sub>": "textsubscript"}


def escaped(text: str) -> str:
    r"""Return text as LaTeX. A character that its fonts lack, as Chinese ones, shows its code.

    >>> print(escaped("λ₁ ≤ 5% für"))
    \ensuremath{\lambda}\textsubscript{1} \ensuremath{\leq} 5\% f\"{u}r
    """
    letters = _LETTER.findall(unicodedata.normalize("NFC", text))
    spelled = {each: _accented(*each) if each[1:] else _spelled(each) for each in letters}
    if lacking := [letter for letter, latex in spelled.items() if latex is None]:
        warnings.warn(
            f"pdflatex has no letter for {' '.join(lacking[:8])}, so the table shows its code. "
            "Give that text another name in a table file.",
            stacklevel=2,
        )
    spelled |= {each: "".join(f"{{[}}U+{ord(c):04X}]" for c in each) for each in lacking}
    return "".join(spelled[letter] or "" for letter in letters)


def as_text(math: str) -> str:
    r"""Return LaTeX's mathematics for a format that cannot set it.

    >>> as_text(r"\lambda_{2} \leq \mathrm{max}")
    'λ_2 ≤ max'
    """
    symbols = {word[1:]: word[0] for word in _MATH.split()}
    math = re.sub(r"\\(?:math[a-z]+|text[a-z]*)\{([^{}]*)\}", r"\1", math)
    math = re.sub(r"\\([A-Za-z]+)", lambda found: symbols.get(found[1], found[0]), math)
    return re.sub(r"([_^])\{(.)\}", r"\1\2", math)


def _accented(letter: str, accent: str) -> str | None:
    base = _spelled(letter) or ""
    if base.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{base}}}"
    is_math = (base.isalpha() or base.startswith(r"\ensuremath")) and accent in _MATH_ACCENTS
    return f"\\ensuremath{{\\{_MATH_ACCENTS[accent]}{{{base}}}}}" if is_math else None


@cache
def _spelled(character: str) -> str | None:
    if character in _SPECIAL or " " <= character <= "~":
        return _SPECIAL.get(character, character)
    if unicodedata.category(character) in ("Cc", "Zl", "Zp", "Cf"):
        return "" if unicodedata.category(character) == "Cf" else " "
    tag, _, _ = (decomposition := unicodedata.decomposition(character)).partition(" ")
    parts = [chr(int(code, 16)) for code in decomposition.split() if not code.startswith("<")]
    if len(parts) == 2 and unicodedata.combining(parts[1]):
        return _accented(*parts)
    spelled = [_spelled(part) for part in parts]
    if not parts or None in spelled:
        return None
    plain = "".join(filter(None, spelled))
    return f"\\{_RAISED[tag]}{{{plain}}}" if tag in _RAISED else plain
