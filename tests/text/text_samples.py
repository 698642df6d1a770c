"""Texts that tokenisers get wrong."""

# ruff: noqa: RUF001

import random

SAMPLES = [
    "",
    " ",
    "Hello, world! It's 3:45pm; they'VE paid $1,234,567.89 (I'd say).",
    "  leading, trailing and   inner\t\ttabs \n\n\n \r\n  ",
    "def f(x):\n    if x >= 0x1F:\n        return {'a': [1, 2]}  # note\n\n\n",
    "naïve café Ångström straße İstanbul ǅ ſ ﬁne",
    "e\u0301 a\u0323\u0307 a\u0307\u0323 \u212b \u1100\u1161\u11a8 \u0958",
    "Привет, мир! Γειά σου κόσμε. שלום עולם مرحبا بالعالم ١٢٣",
    "你好,世界。日本語のテキスト、カタカナ。한국어 문장입니다",
    "नमस्ते दुनिया สวัสดีชาวโลก ሰላም",
    "🙂👩‍👩‍👧‍👦 🏳️‍🌈 🇳🇿 1️⃣ ❤️",
    "a\u00a0b\u2003c\u3000d\u180ee \u180e\u0085f\u2028g\u200bh\ufeffi\x0b\x0c\x1c\x1f",
    "\x00\x01\x04\x7f\xad\ufffd\U0010ffff",
    "² ½ Ⅷ ①② 12345678901 3.14159",
    "▁already ▁marked▁",
    "CamelCaseWord HTTPServer snake_case/path//x",
    "=" * 300 + " " * 300 + "a" * 300,
]


def mixtures(count, extra=()):
    """Random joins of the samples' fragments, and of `extra`."""
    generator = random.Random(1)

    def fragment():
        if extra and generator.random() < 0.25:
            return generator.choice(["", " ", "\n "]).join(["", generator.choice(extra), ""])
        sample = generator.choice(SAMPLES[1:])
        start = generator.randrange(len(sample))
        return sample[start : start + generator.randint(1, 12)]

    return ["".join(fragment() for _ in range(generator.randint(1, 8))) for _ in range(count)]
