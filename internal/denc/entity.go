package denc

import (
	"fmt"
	"strings"
)

// The types of entity. Each is one bit, so that they also form masks.
const (
	TypeMon    uint8 = 0x01
	TypeMDS    uint8 = 0x02
	TypeOSD    uint8 = 0x04
	TypeClient uint8 = 0x08
	TypeMgr    uint8 = 0x10
	TypeAuth   uint8 = 0x20
)

// TypeName returns "mon" for TypeMon, and so on.
func TypeName(t uint8) string {
	switch t {
	case TypeMon:
		return "mon"
	case TypeMDS:
		return "mds"
	case TypeOSD:
		return "osd"
	case TypeClient:
		return "client"
	case TypeMgr:
		return "mgr"
	case TypeAuth:
		return "auth"
	}
	return fmt.Sprintf("type%d", t)
}

// ParseType is the inverse of TypeName for the known types.
func ParseType(name string) (t uint8, ok bool) {
	for t := TypeMon; t <= TypeAuth; t <<= 1 {
		if TypeName(t) == name {
			return t, true
		}
	}
	return 0, false
}

// An Entity is a name that can hold a key, such as client.admin.
type Entity struct {
	Type uint8
	ID   string
}

// ParseEntity reads TYPE.ID. The ID may be empty, as in the monitors' "mon.".
func ParseEntity(name string) (Entity, error) {
	typeName, id, dotted := strings.Cut(name, ".")
	t, known := ParseType(typeName)
	if !dotted || !known {
		return Entity{}, fmt.Errorf("entity name %q is not TYPE.ID with a TYPE of client, mon, osd, mds or mgr", name)
	}
	return Entity{t, id}, nil
}

func (e Entity) String() string { return TypeName(e.Type) + "." + e.ID }

// AppendEntity appends a name.
func AppendEntity(b []byte, e Entity) []byte { return AppendString(AppendU32(b, uint32(e.Type)), e.ID) }

// Entity reads a name.
func (d *Decoder) Entity() Entity {
	t := d.U32()
	if t > 0xff {
		d.Failf("entity type %d", t)
	}
	return Entity{uint8(t), d.Text()}
}
