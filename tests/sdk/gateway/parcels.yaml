state:
  parcel:
    entity_key: parcel_id
    fields:
      - { name: fee, type: decimal, default: 0 }

sagas:
  delivery:
    state: parcel
    state_path: _tmp/delivery
    steps:
      - { name: idle, set: { step: 0 } }
      - { name: moving, on: PICKED_UP, from: [idle], set: { step: 1, courier: event.payload.courier } }
      - { name: arrived, on: DELIVERED, set: { step: 2 }, end: true }

actions:
  PICK_UP:
    state: parcel
    entity_id_expr: intent.parcel_id
    input:
      parcel_id: { type: string, required: true }
      courier: { type: string, default: c9 }
      fee: { type: decimal, default: 0 }
    core:
      rules:
        - name: pick_up
          then:
            - { op: add, path: /fee, value: intent.fee }
            - { op: emit, event_type: PICKED_UP, payload: { courier: intent.courier, fee: intent.fee } }
  DELIVER:
    state: parcel
    entity_id_expr: intent.parcel_id
    input:
      parcel_id: { type: string, required: true }
    core:
      rules:
        - name: deliver
          then: [{ op: emit, event_type: DELIVERED }]

projections:
  fees:
    source_events: [PICKED_UP]
    target: { table: fees, primary_key: [parcel_id] }
    fields: { parcel_id: TEXT, courier: TEXT, fee: DECIMAL }
    derive: { parcel_id: event.entity_id, courier: event.payload.courier, fee: entity.fee }

queries:
  by_courier:
    from: fees
    input:
      courier: { type: string, required: true }
      least: { type: decimal }
      most: { type: number }
    fields: [parcel_id]
    where: { courier: { eq: input.courier }, fee: { gte: input.least, lte: input.most } }
