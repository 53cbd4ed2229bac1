package protocol

import "time"

// Fields is a map reply. A field that is missing or nil reads as a zero.
type Fields map[any]any

// FieldsOf takes a map of RESP3, or the flat list of RESP2.
func FieldsOf(reply any) Fields {
	if fields, ok := reply.(map[any]any); ok {
		return fields
	}
	fields := Fields{}
	for list := List(reply); len(list) >= 2; list = list[2:] {
		fields[Text(list[0])] = list[1]
	}
	return fields
}

// List is empty for any other reply.
func List(reply any) []any {
	list, _ := reply.([]any)
	return list
}

// Text is empty for any other reply.
func Text(reply any) string {
	text, _ := reply.(string)
	return text
}

// Int is 0 for any other reply.
func Int(reply any) int64 {
	number, _ := reply.(int64)
	return number
}

// Duration reads milliseconds.
func Duration(reply any) time.Duration { return time.Duration(Int(reply)) * time.Millisecond }

// Ints reads a list of numbers.
func Ints(reply any) []int {
	var numbers []int
	for _, item := range List(reply) {
		numbers = append(numbers, int(Int(item)))
	}
	return numbers
}

// Granted is the reply to an acquire.
type Granted struct {
	Fence int64
	Valid time.Duration
	Seats []int
}

// GrantedOf reads it.
func GrantedOf(reply any) Granted {
	var parts [4]any
	copy(parts[:], List(reply))
	return Granted{Fence: Int(parts[1]), Valid: Duration(parts[2]), Seats: Ints(parts[3])}
}
