state:
  parcel:
    entity_key: parcel_id
    fields:
      - { name: status, type: string, default: new }
      - { name: fees, type: decimal, default: 0 }
      - { name: scans, type: int, default: 0 }

sagas:
  delivery:
    state: parcel
    state_path: _tmp/delivery
    steps:
      - { name: idle, set: { step: 0 } }
      - { name: moving, on: PICKED_UP, set: { step: 1 }, timeout: { after: 2h, emit: LOST } }
      - { name: arrived, on: DELIVERED, set: { step: 2 }, end: true }
      - { name: lost, on: LOST, set: { step: -1 }, end: true }

actions:
  PICK_UP:
    state: parcel
    input:
      parcel_id: { type: string, required: true }
      fee: { type: decimal, default: 0 }
      at: { type: timestamp }
      note: { type: json }
    preflight:
      rules:
        - name: only_once
          when: { expr: "entity._tmp.delivery.step != 0" }
          then: [{ op: reject, code: WRONG_SAGA_STATE, message: Already picked up }]
    core:
      rules:
        - name: mark
          then:
            - { op: set, path: /status, value: moving }
            - { op: add, path: /fees, value: intent.fee }
            - { op: emit, event_type: PICKED_UP, payload: { at: intent.at, note: intent.note } }

  HAND_OVER:
    state: parcel
    input: { parcel_id: { type: string, required: true } }
    core:
      rules:
        - name: ask
          then: [{ op: start, workflow: waits, run_id: "concat('for-', intent.parcel_id)", on_completed: DELIVERED }]

  SCAN:
    state: parcel
    input: { parcel_id: { type: string, required: true }, again: { type: boolean, default: false } }
    core:
      rules:
        - name: count
          then: [{ op: add, path: /scans, value: 1 }]
        - name: twice_more
          when: { expr: intent.again }
          then:
            - { op: submit, intent_type: SCAN, payload: { parcel_id: intent.parcel_id } }
            - { op: submit, intent_type: SCAN, payload: { parcel_id: intent.parcel_id } }

projections:
  progress:
    source_events: [PICKED_UP, DELIVERED, LOST]
    target: { table: progress, primary_key: [parcel_id] }
    fields: { parcel_id: TEXT, step: INT, fees: DECIMAL, at: TIMESTAMP, note: JSON, changes: BIGINT }
    derive:
      parcel_id: event.entity_id
      step: entity._tmp.delivery.step
      fees: entity.fees
      at: event.payload.at
      note: event.payload.note
    aggregates:
      PICKED_UP: { changes: { op: add, by: 1 } }
      DELIVERED: { changes: { op: add, by: 1 } }
      LOST: { changes: { op: add, by: 1 } }

queries:
  at_step:
    from: progress
    input: { step: { type: int } }
    where: { step: { eq: input.step } }
