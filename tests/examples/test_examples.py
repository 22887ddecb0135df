"""The examples, run as they stand. The pretrained models are downloaded on first use."""

import re

from examples import classify_photo, demo, embed_sentences


def test_a_photograph_of_a_cat_gets_pytorchs_scores(capsys):
    classify_photo.main()
    rows = re.findall(r"([\d.]+)% +([\d.]+)%  (.*)", capsys.readouterr().out)
    assert len(rows) == 5 and "cat" in rows[0][2]
    assert all(abs(float(ours) - float(eager)) <= 0.011 for ours, eager, _ in rows)  # the last printed digit


def test_sentences_of_different_lengths_get_pytorchs_vectors(capsys):
    embed_sentences.main(embed_sentences.SENTENCES)
    _, closest, *_, comparison = capsys.readouterr().out.splitlines()
    assert "Press the red button" in closest
    assert float(comparison.split()[-1]) < 1e-5


def test_the_demo_checks_its_policy_and_times_it(capsys, monkeypatch):
    monkeypatch.setattr(demo, "CALLS", 20)
    demo.main()
    out = capsys.readouterr().out
    assert "matches PyTorch" in out and "same bits" in out and "times as fast" in out
