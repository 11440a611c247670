# The manual's menus. Every page appears here once.
root: docs/index
entries:
  - file: docs/learn
    entries:
      - file: docs/algorithm
      - file: examples/lesson
      - file: examples/lesson.zh.ipynb
      - file: docs/tuning
      - file: docs/arviz
      - file: docs/log
      - file: docs/glossary
  - file: docs/teach
    entries:
      - file: docs/homework
      - file: docs/homework.zh.md
      - file: docs/pictures
      - file: docs/step-methods
  - file: docs/work
    entries:
      - file: docs/samplers
      - file: docs/costly
      - file: docs/adaptive
      - file: docs/latent
      - file: docs/neighbours
      - file: docs/performance
      - file: docs/validation
  - file: docs/api
    entries:
      - file: docs/docstrings
      - file: docs/checkpoint-format
  - file: README
    title: About
    entries:
      - file: README.zh.md
        title: 中文简介
      - file: CONTRIBUTING
