format: 2
policy:
  read_only: ["get_*"]
  look_ups: false
  may_call: [open_cart]
rules:
- {kind: move_argument, tool: a_ship, old: city, new: address.city}
- {kind: split, tool: b_tag, argument: tags, separator: ","}
- kind: precondition
  tool: c_book
  require:
    for_each: nights
    require:
      all_of:
      - {left: {argument: hotel}, must_be: unlike, right: {value: "test_*"}}
      - left: {field: free, of: hotel, where: {night: {argument: "nights[]"}}, via: [get_rooms, list_rooms]}
        must_be: at least
        right: {count: {field: members, of: {field: team_id, of: trip_id}}}
- kind: precondition
  tool: d_pay
  require:
    left:
      plus:
      - {argument: amount}
      - {sum: {calls_of: d_pay, at: amount}}
      - {max: [{replies_of: get_fees, at: "[].fee"}]}
    must_be: at most
    right:
      divide:
      - {minus: [{value: 900}, {min: [{value: 5}, {argument: tip}]}]}
      - {result: get_rate, at: "rates.{currency}", where: {base: {value: EUR}}}
