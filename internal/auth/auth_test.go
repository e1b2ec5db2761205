package auth

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
)

// countingKey has the secret 00 01 02 ...
func countingKey(keyType uint16) Key {
	secret := make([]byte, secretSize(keyType))
	for i := range secret {
		secret[i] = byte(i)
	}
	return Key{keyType: keyType, hidden: new(string(secret))}
}

func TestVectors(t *testing.T) {
	body := denc.AppendU64(denc.AppendU64(nil, 1), 2)
	aes, aes256k := countingKey(TypeAES), countingKey(TypeAES256K)
	for name, tt := range map[string]struct{ got, want string }{
		"aes seal": {hex.EncodeToString(aes.seal(3, body)), "440676a6b1aac350a068919f98244a7ef013539d2563e18289587b2bfe3525b1"},
		"aes256k seal": {hex.EncodeToString(encryptAES256K(aes256k.secret(), 3, make([]byte, blockSize), append([]byte(sealPrefix), body...))),
			"31ae7b32834ec20811f27e3fde7413374b7d7fbbe3a4dd736e507d809e06c8b8697753dd9ac2f5e82d95c8ea775705ff72bd6c692781a683735fba4c9f820c286c"},
		"aes proof":     {fmt.Sprintf("%x", aes.proof(1, 2)), "8fcf259dac68ed2c"},
		"aes256k proof": {fmt.Sprintf("%x", aes256k.proof(1, 2)), "c09ea0cb8662ac0a"},
	} {
		if tt.got != tt.want {
			t.Errorf("%s = %s, want %s", name, tt.got, tt.want)
		}
	}
}

func TestSealRoundTripsAtEveryLength(t *testing.T) {
	for _, keyType := range []uint16{TypeAES, TypeAES256K} {
		key := randomKey(keyType)
		for n := range 70 {
			want := randomBytes(n)
			sealed := key.seal(3, want)
			if d := key.unseal(3, sealed); !bytes.Equal(d.Bytes(n), want) || d.Err() != nil {
				t.Fatalf("type %d, %d bytes: did not come back (%v)", keyType, n, d.Err())
			}
			if err := randomKey(keyType).unseal(3, sealed).Err(); !errors.Is(err, ErrUnseal) {
				t.Fatalf("type %d, %d bytes, another key: %v, want ErrUnseal", keyType, n, err)
			}
		}
	}
}

func TestAES256KRefusesAnyChange(t *testing.T) {
	key := randomKey(TypeAES256K)
	sealed := key.seal(3, []byte("a connection secret"))
	if key.unseal(4, sealed).Err() == nil {
		t.Error("unsealed under another usage")
	}
	for i := range sealed {
		changed := bytes.Clone(sealed)
		changed[i] ^= 1
		if key.unseal(3, changed).Err() == nil || key.unseal(3, sealed[:i]).Err() == nil {
			t.Errorf("unsealed, though changed or cut at byte %d", i)
		}
	}
}

func TestAESIsNoPaddingOracle(t *testing.T) {
	key := randomKey(TypeAES)
	for range 100 {
		if err := key.unseal(3, append(key.seal(3, nil), randomBytes(2*blockSize)...)).Err(); err != nil {
			t.Fatalf("the outcome depends on the last block: %v", err)
		}
	}
}

func TestPrintingShowsNoSecret(t *testing.T) {
	key := countingKey(TypeAES)
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
		for _, holder := range []any{key, &key, NewLogin(denc.Entity{}, key, Credentials{})} {
			got := fmt.Sprintf(verb, holder)
			for _, leak := range []string{"1 2 3", "0x1, 0x2", "\x01\x02", `\x01\x02`} {
				if strings.Contains(got, leak) {
					t.Errorf("%s printed %q", verb, got)
				}
			}
		}
	}
}

// logIn runs a login up to the grant.
func logIn(t testing.TB, key Key, previous Credentials) (*Login, []byte) {
	t.Helper()
	login, challenge := NewLogin(denc.Entity{Type: denc.TypeClient, ID: "a"}, key, previous), NewChallenge()
	answer, err := login.Answer(challenge.Payload())
	if err != nil {
		t.Fatal(err)
	}
	_, grant, err := challenge.Grant(key, answer, true)
	if err != nil {
		t.Fatal(err)
	}
	return login, grant
}

func TestGlobalIDIsKeptOnlyWhileItsTicketLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := randomKey(TypeAES)
		login, grant := logIn(t, key, Credentials{})
		session, err := login.Finish(77, grant)
		if err != nil {
			t.Fatal(err)
		}
		if got, want := time.Until(session.Granted.RenewAt()), grantLifetime*3/4; got != want {
			t.Errorf("renewal in %v, want %v", got, want)
		}
		for _, want := range []uint64{77, 0} {
			got, err := ParseRequest(NewLogin(login.name, key, *session.Granted).Request())
			if err != nil || got.GlobalID != want {
				t.Errorf("asked for global id %d (%v), want %d", got.GlobalID, err, want)
			}
			time.Sleep(grantLifetime)
		}
	})
}

func TestGrantWithoutChallengeIsRefused(t *testing.T) {
	key := randomKey(TypeAES)
	login, grant := logIn(t, key, Credentials{})
	if _, err := NewLogin(login.name, key, Credentials{}).Finish(1, grant); err == nil {
		t.Error("a recorded grant was taken with no fresh challenge")
	}
}

// FuzzPayloads gives the input to every reader, both bare and sealed under the right key.
func FuzzPayloads(f *testing.F) {
	for _, keyType := range []uint16{TypeAES, TypeAES256K} {
		login, grant := logIn(f, countingKey(keyType), Credentials{})
		answer, _ := login.Answer(NewChallenge().Payload())
		for _, seed := range [][]byte{login.Request(), answer, grant, appendKey([]byte{1}, login.key)} {
			f.Add(seed, keyType == TypeAES)
		}
	}
	f.Fuzz(func(t *testing.T, payload []byte, old bool) {
		key := countingKey(TypeAES256K)
		if old {
			key = countingKey(TypeAES)
		}
		_, _ = ParseRequest(payload)
		if _, _, err := NewChallenge().Grant(key, payload, true); err == nil {
			t.Error("a fresh challenge was met without the key")
		}
		held := Credentials{tickets: map[uint8]ticket{denc.TypeAuth: {key: key, granted: time.Now(), lifetime: time.Hour}}}
		oneGrant := denc.AppendBlob([]byte{1, 1, 0, 0, 0, denc.TypeAuth, 0, 0, 0, 1}, key.seal(usageSessionKey, payload))
		_ = Credentials{tickets: map[uint8]ticket{}}.readGrants(denc.NewDecoder(denc.AppendBlob(append(oneGrant, 1), payload)), key, held)

		login, _ := logIn(t, key, held)
		if session, err := login.Finish(1, payload); err == nil && len(session.Key.Sign(nil)) != 32 {
			t.Error("a login ended without a usable key")
		}
		authorizer, _ := NewAuthorizer(held, denc.TypeAuth)
		_, _ = authorizer.Answer(payload)
		if _, err := authorizer.Finish(1, denc.AppendBlob(nil, key.seal(usageAuthorizerReply, payload))); err == nil {
			t.Error("a fresh nonce was echoed unseen")
		}
	})
}
