state:
  counter:
    entity_key: key
    fields:
      - { name: n, type: int, default: 0 }
      - { name: text, type: string, default: "" }

actions:
  FAN:
    state: counter
    input: { key: { type: string, default: k }, items: { type: array } }
    core: { rules: [{ name: fan, then: [{ op: emit_each, path: intent.items, event_type: FANNED }] }] }

  DESCEND:
    state: counter
    input: { key: { type: string, default: k }, left: { type: int } }
    core:
      rules:
        - { name: count, then: [{ op: add, path: /n, value: 1 }] }
        - name: next
          when: { expr: intent.left > 0 }
          then: [{ op: submit, intent_type: DESCEND, payload: { left: intent.left - 1 } }]

  APPEND:
    state: counter
    input: { key: { type: string, default: k }, text: { type: string } }
    core: { rules: [{ name: append, then: [{ op: set, path: /text, value: entity.text + intent.text }] }] }
