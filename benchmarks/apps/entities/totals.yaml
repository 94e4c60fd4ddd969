projections:
  totals:
    source_events: [DEPOSITED]
    target: { table: totals, primary_key: [scope] }
    fields: { scope: TEXT, deposits: BIGINT, total: BIGINT }
    derive:
      scope: all
    aggregates:
      DEPOSITED:
        deposits: { op: add, by: 1 }
        total: { op: add, by: event.payload.amount }
