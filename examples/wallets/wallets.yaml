state:
  wallet:
    entity_key: wallet_id
    fields:
      - { name: open, type: boolean, default: false }
      - { name: balance, type: decimal, default: 0 }

actions:
  OPEN:
    state: wallet
    entity_id_expr: intent.wallet_id
    input:
      wallet_id: { type: string, required: true }
    preflight:
      rules:
        - name: only_once
          when: { expr: entity.open }
          then: [{ op: reject, code: ALREADY_OPEN }]
    core:
      rules:
        - name: open
          then:
            - { op: set, path: /open, value: true }
            - { op: emit, event_type: OPENED }

  DEPOSIT:
    state: wallet
    entity_id_expr: intent.wallet_id
    input: &movement
      wallet_id: { type: string, required: true }
      amount: { type: decimal, required: true }
    preflight:
      rules:
        - &must_be_open
          name: must_be_open
          when: { expr: "!entity.open" }
          then: [{ op: reject, code: NO_SUCH_WALLET, message: Open the wallet first }]
        - &must_be_positive
          name: must_be_positive
          when: { expr: intent.amount <= 0 }
          then: [{ op: reject, code: INVALID_AMOUNT, message: The amount must be above zero }]
    core:
      rules:
        - name: credit
          then:
            - { op: add, path: /balance, value: intent.amount }
            - { op: emit, event_type: DEPOSITED, payload: { amount: intent.amount } }

  WITHDRAW:
    state: wallet
    entity_id_expr: intent.wallet_id
    input: *movement
    preflight:
      rules:
        - *must_be_open
        - *must_be_positive
        - name: must_have_funds
          when: { expr: entity.balance < intent.amount }
          then: [{ op: reject, code: INSUFFICIENT_FUNDS, message: The balance is too low }]
    core:
      rules:
        - name: debit
          then:
            - { op: sub, path: /balance, value: intent.amount }
            - { op: emit, event_type: WITHDRAWN, payload: { amount: intent.amount } }

projections:
  balances:
    source_events: [OPENED, DEPOSITED, WITHDRAWN]
    target: { table: balances, primary_key: [wallet_id] }
    fields: { wallet_id: TEXT, balance: DECIMAL, movements: BIGINT }
    derive:
      wallet_id: event.entity_id
      balance: entity.balance
    aggregates:
      DEPOSITED: { movements: { op: add, by: 1 } }
      WITHDRAWN: { movements: { op: add, by: 1 } }
