# `make results` writes this from docs/records.jsonl.
Collections:
- Name: Dic-Attn
  Paper:
    Title: Learning Dictionary for Visual Attention
  README: README.md
Models: []
