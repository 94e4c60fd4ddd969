state:
  account:
    entity_key: account_id
    fields:
      - { name: balance, type: int, default: 0 }
      - { name: frozen, type: boolean, default: false }

sagas:
  funding:
    state: account
    state_path: _tmp/funding
    steps:
      - { name: idle, set: { step: 0 } }
      - { name: funded, on: DEPOSITED, set: { step: 1, last: event.payload.amount } }

actions:
  DEPOSIT:
    state: account
    entity_id_expr: intent.account_id
    input:
      account_id: { type: string, required: true }
      amount: { type: int, required: true }
    preflight:
      rules:
        - name: not_frozen
          when: { expr: entity.frozen }
          then: [{ op: reject, code: FROZEN }]
    core:
      rules:
        - name: credit
          then: [{ op: add, path: /balance, value: intent.amount }]
    side_effects:
      rules:
        - name: announce
          then: [{ op: emit, event_type: DEPOSITED, payload: { amount: intent.amount } }]

projections:
  balances:
    source_events: [DEPOSITED]
    target: { table: balances, primary_key: [account_id] }
    fields: { account_id: TEXT, balance: BIGINT, step: INT }
    derive:
      account_id: event.entity_id
      balance: entity.balance
      step: entity._tmp.funding.step
