"""These are the percentages that Rubin, Herzig and Berant published (NAACL 2022). None was measured here."""

LM = "GPT-Neo 2.7B"

COLUMNS = ("BREAK LF-EM", "MTOP EM", "SMCalFlow EM", "BREAK LF-EM, one-shot")

DEV: dict[str, tuple[float | None, ...]] = {
    "random": (1.7, 7.3, 8.9, 1.1),
    "sbert": (21.6, 48.7, 43.6, None),
    "bm25": (26.0, 52.9, 46.1, 15.2),
    "brute_force": (7.7, 18.1, 11.1, None),
    "dr_bm25": (23.6, 50.2, 43.1, 14.1),
    "cbr": (25.7, 57.0, 51.4, 14.5),
    "epr": (31.9, 64.2, 54.3, 23.0),
    "bm25_oracle": (32.3, 58.9, 47.3, 18.0),
    "lm_oracle": (43.1, 71.6, 73.7, 33.3),
    "any_correct_oracle": (None, None, None, 53.6),
}
