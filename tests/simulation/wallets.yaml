state:
  wallet:
    entity_key: wallet
    fields:
      - { name: balance, type: int, default: 100 }

sagas:
  activity:
    state: wallet
    state_path: _tmp/activity
    steps:
      - { name: idle, set: { step: 0 } }
      - { name: busy, on: DEPOSITED, set: { step: 1 }, timeout: { after: 5s, emit: WENT_QUIET } }
      - { name: spending, on: WITHDRAWN, set: { step: 2 } }
      - { name: quiet, on: WENT_QUIET, set: { step: 3 } }

actions:
  DEPOSIT:
    state: wallet
    entity_id_expr: intent.wallet
    input:
      wallet: { type: string, required: true }
      amount: { type: int, required: true }
      ref: { type: string, required: true }
    core:
      rules:
        - name: credit
          then:
            - { op: add, path: /balance, value: intent.amount }
            - { op: emit, event_type: DEPOSITED, payload: { amount: intent.amount, ref: intent.ref } }

  WITHDRAW:
    state: wallet
    entity_id_expr: intent.wallet
    input:
      wallet: { type: string, required: true }
      amount: { type: int, required: true }
      ref: { type: string, required: true }
      to: { type: string, default: "" }
    preflight:
      rules:
        - name: covered
          when: { expr: "entity.balance < intent.amount" }
          then: [{ op: reject, code: TOO_POOR }]
    core:
      rules:
        - name: debit
          then:
            - { op: sub, path: /balance, value: intent.amount }
            - { op: emit, event_type: WITHDRAWN, payload: { amount: intent.amount, ref: intent.ref } }
    side_effects:
      rules:
        - name: pass_on
          when: { expr: "intent.to != ''" }
          then:
            - op: submit
              intent_type: DEPOSIT
              payload: { wallet: intent.to, amount: intent.amount, ref: "concat(intent.ref, ' passed on')" }

  ORDER:
    state: wallet
    entity_id_expr: intent.wallet
    input:
      wallet: { type: string, required: true }
      run: { type: string, required: true }
      plan: { type: int, required: true }
    side_effects:
      rules:
        - name: begin
          then:
            - op: start
              workflow: flow
              run_id: intent.run
              args: { plan: intent.plan }
              on_completed: ORDER_ENDED
              on_failed: ORDER_ENDED

projections:
  balances:
    source_events: [DEPOSITED, WITHDRAWN]
    target: { table: balances, primary_key: [wallet] }
    fields: { wallet: TEXT, balance: INT }
    derive: { wallet: event.entity_id, balance: entity.balance }

  totals:
    source_events: [DEPOSITED, WITHDRAWN]
    target: { table: totals, primary_key: [bank] }
    fields: { bank: TEXT, net: INT }
    derive: { bank: everyone }
    aggregates:
      DEPOSITED: { net: { op: add, by: event.payload.amount } }
      WITHDRAWN: { net: { op: sub, by: event.payload.amount } }
