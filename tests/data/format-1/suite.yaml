tasks:
  - name: reads
    prompt: Read a.txt.
    files: {a.txt: alpha}
    script:
      - tool_calls: [{name: read_file, arguments: {file_path: a.txt}}]
      - text: It says alpha.
    checks: [{answer_contains: alpha}]
  - name: wrong
    prompt: Say yes.
    script: [{text: "No."}]
    checks: [{answer_equals: "Yes."}]
  - name: refused
    prompt: Be refused.
    script: [{text: Done.}]
