site_name: pbgnet
site_description: Neural networks with PAC-Bayes risk certificates
theme:
  name: material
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
  - Guide:
      - What a certificate says: certificates.md
      - Which model to choose: models.md
      - Classes, targets and groups: guarantees.md
      - Rows that are not independent: independence.md
      - A worked example: screening.md
      - Tables and text: tables.md
      - Your data: data.md
      - Later files: later-files.md
      - Your own torch model: own-model.md
      - Verifying: verify.md
      - The report: report.md
      - Export to ONNX: export.md
  - Evidence:
      - Results: results.md
      - Speed and scale: speed.md
  - Reference:
      - The method: method.md
      - Commands: commands.md
      - API: api.md
      - The model file: model-file.md
      - Map of the code: contributing.md
