version: "2"

linters:
  default: standard
  enable:
    - errorlint
    - gocritic
    - misspell
    - modernize
    - revive
    - unconvert
    - unparam
  exclusions:
    presets:
      - comments # a name that says it all needs no comment
      - std-error-handling # Close, Flush, printing, os.Remove

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
