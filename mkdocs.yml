site_name: pbgnet
site_description: Neural networks with PAC-Bayes risk certificates
theme:
  font: false
  features: [content.code.copy, navigation.sections]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options: {show_root_heading: true, show_source: false, heading_level: 3, docstring_options: {warnings: false}}
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
nav:
  - Quick start: index.md
  - Concepts: certificates.md
  - How PBGNet works: tutorial.md
  - Pick-to-Learn: pick-to-learn.md
  - How to:
      - Limit missed cases: guarantees.md
      - Certify any model: any-model.md
      - Metrics and gates: metrics.md
      - Grades and judges: grades.md
      - Samples that are not plain: sampling.md
      - Check and monitor after release: after-release.md
      - Sets, intervals and regression: sets-and-intervals.md
      - Handle patients, time and copies: independence.md
      - Choose a model: models.md
      - Train your own torch model on a bound: own-model.md
      - Try an idea: research.md
      - Write a report: report.md
      - Verify a certificate: verify.md
      - Export to ONNX: export.md
  - Reference:
      - Commands: commands.md
      - API: api.md
      - Signatures: signatures.md
      - Data: data.md
      - Later files: later-files.md
      - Tables and text: tables.md
      - Results: results.md
      - Speed and scale: speed.md
      - The method: method.md
      - The model file: model-file.md
      - Map of the code: contributing.md
