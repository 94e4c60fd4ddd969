state:
  item:
    entity_key: sku
    fields:
      - { name: count, type: int, default: 0 }

actions:
  RECEIVE:
    state: item
    entity_id_expr: intent.sku
    input: &delivery
      sku: { type: string, required: true }
      shelf: { type: string, required: true }
      count: { type: int, default: 0 }
    core:
      rules:
        - name: receive
          then:
            - { op: add, path: /count, value: intent.count }
            - { op: emit, event_type: RECEIVED, payload: { shelf: intent.shelf, count: intent.count } }

  CLEAR:
    state: item
    entity_id_expr: intent.sku
    input: *delivery
    core:
      rules:
        - name: clear
          then:
            - { op: emit, event_type: CLEARED, payload: { shelf: intent.shelf, count: entity.count } }
            - { op: set, path: /count, value: 0 }

projections:
  items:
    source_events: [RECEIVED, CLEARED]
    target: { table: items, primary_key: [sku] }
    fields: { sku: TEXT, stock: INT }
    derive: { sku: event.entity_id, stock: entity.count }
    mutations: { CLEARED: { op: delete } }

  shelves:
    source_events: [RECEIVED, CLEARED]
    target: { table: shelves, primary_key: [shelf] }
    fields: { shelf: TEXT, stock: BIGINT, moves: BIGINT }
    derive: { shelf: event.payload.shelf }
    aggregates:
      RECEIVED: { stock: { op: add, by: event.payload.count }, moves: { op: add, by: 1 } }
      CLEARED: { stock: { op: sub, by: event.payload.count }, moves: { op: add, by: 1 } }
