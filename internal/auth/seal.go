package auth

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha512"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/asyncmsgr/msgr/internal/denc"
)

// A usage is mixed into the key, so that data sealed for one purpose cannot be used
// for another. Only aes256k uses it.
type usage uint32

const (
	usageConnectionSecret usage = 0x03
	usageSessionKey       usage = 0x04
	usageWrappedTicket    usage = 0x05
	usageAuthorizer       usage = 0x10
	usageChallenge        usage = 0x11
	usageAuthorizerReply  usage = 0x12
)

const (
	sealPrefix = "\x01\x55\xaa\x26\x88\xad\x9c\x00\xff" // a version and a constant, which show that the key was right
	aesIV      = "cephsageyudagreg"
	macSize    = 24
	blockSize  = aes.BlockSize
)

// ErrUnseal means that data was sealed under another key, or changed since.
var ErrUnseal = errors.New("not sealed with the expected key")

func (k Key) seal(u usage, body []byte) []byte {
	plain := append([]byte(sealPrefix), body...)
	if k.keyType == TypeAES {
		return encryptAES(k.secret(), plain)
	}
	return encryptAES256K(k.secret(), u, randomBytes(blockSize), plain)
}

// unseal returns a Decoder for the body, failed with ErrUnseal if there is none.
// Padding may follow the body.
func (k Key) unseal(u usage, sealed []byte) *denc.Decoder {
	var plain []byte
	if k.keyType == TypeAES {
		plain = decryptAES(k.secret(), sealed)
	} else {
		plain = decryptAES256K(k.secret(), u, sealed)
	}
	if len(plain) < len(sealPrefix) || !hmac.Equal(plain[:len(sealPrefix)], []byte(sealPrefix)) {
		d := denc.NewDecoder(nil)
		d.Failf("%w", ErrUnseal)
		return d
	}
	return denc.NewDecoder(plain[len(sealPrefix):])
}

// proof shows knowledge of k, given a challenge from each end.
func (k Key) proof(server, client uint64) uint64 {
	challenges := denc.AppendU64(denc.AppendU64(nil, server), client)
	var d *denc.Decoder
	if k.keyType == TypeAES {
		d = denc.NewDecoder(denc.AppendBlob(nil, k.seal(0, challenges)))
	} else {
		d = denc.NewDecoder(k.Sign(challenges))
	}
	var folded uint64
	for range 4 {
		folded ^= d.U64()
	}
	return folded
}

func newAES(secret []byte) cipher.Block {
	block, err := aes.NewCipher(secret)
	if err != nil {
		panic(err) // sizes are checked where keys are made
	}
	return block
}

func encryptAES(secret, plain []byte) []byte {
	padding := blockSize - len(plain)%blockSize
	out := slices.Concat(plain, bytes.Repeat([]byte{byte(padding)}, padding))
	cipher.NewCBCEncrypter(newAES(secret), []byte(aesIV)).CryptBlocks(out, out)
	return out
}

// decryptAES leaves the padding on, unchecked. Every body knows its own length,
// and a check would be a padding oracle for anyone who poses as a listener.
func decryptAES(secret, sealed []byte) []byte {
	if len(sealed)%blockSize != 0 {
		return nil
	}
	plain := make([]byte, len(sealed))
	cipher.NewCBCDecrypter(newAES(secret), []byte(aesIV)).CryptBlocks(plain, sealed)
	return plain
}

// deriveKey is KDF-HMAC-SHA2 of RFC 8009, section 3.
func deriveKey(secret []byte, u usage, purpose byte, size int) []byte {
	input := binary.BigEndian.AppendUint32([]byte{0, 0, 0, 1}, uint32(u))
	input = binary.BigEndian.AppendUint32(append(input, purpose, 0), uint32(8*size))
	mac := hmac.New(sha512.New384, secret)
	mac.Write(input)
	return mac.Sum(nil)[:size]
}

func encryptionCipher(secret []byte, u usage) cipher.Block {
	return newAES(deriveKey(secret, u, 0xaa, 32))
}

func integrityMAC(secret []byte, u usage, ciphertext []byte) []byte {
	mac := hmac.New(sha512.New384, deriveKey(secret, u, 0x55, macSize))
	mac.Write(make([]byte, blockSize))
	mac.Write(ciphertext)
	return mac.Sum(nil)[:macSize]
}

// wholeBlocks returns a copy of p, filled up with zeros.
func wholeBlocks(p []byte) []byte { return slices.Concat(p, make([]byte, -len(p)&(blockSize-1))) }

func swapLastBlocks(p []byte) {
	last, before := (*[blockSize]byte)(p[len(p)-blockSize:]), (*[blockSize]byte)(p[len(p)-2*blockSize:])
	*last, *before = *before, *last
}

// encryptAES256K is CBC with ciphertext stealing (CS3), then a MAC. plain is not empty.
func encryptAES256K(secret []byte, u usage, confounder, plain []byte) []byte {
	out := wholeBlocks(slices.Concat(confounder, plain))
	cipher.NewCBCEncrypter(encryptionCipher(secret, u), make([]byte, blockSize)).CryptBlocks(out, out)
	swapLastBlocks(out)
	out = out[:blockSize+len(plain)]
	return append(out, integrityMAC(secret, u, out)...)
}

func decryptAES256K(secret []byte, u usage, sealed []byte) []byte {
	size := len(sealed) - macSize
	if size <= blockSize || !hmac.Equal(sealed[size:], integrityMAC(secret, u, sealed[:size])) {
		return nil
	}
	block := encryptionCipher(secret, u)
	out := wholeBlocks(sealed[:size])
	// The stolen bytes were chained with zeros into the final block.
	var final [blockSize]byte
	block.Decrypt(final[:], out[len(out)-2*blockSize:])
	copy(out[size:], final[blockSize-(len(out)-size):])
	swapLastBlocks(out)
	cipher.NewCBCDecrypter(block, make([]byte, blockSize)).CryptBlocks(out, out)
	return out[blockSize:size]
}
